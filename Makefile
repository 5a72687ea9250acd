PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-slow lint api bench reproduce default-method

demo: $(VENV)/.demo
	$(VENV)/bin/nmjax compare parity --trials 1000

# The core, which tests/core.txt lists.
test: $(VENV)/.test
	$(VENV)/bin/pytest --numprocesses auto --maxprocesses 4 -m 'not slow'

# All the other tests, with the notebooks and a quick run of the whole reproduction.
test-slow: $(VENV)/.test-slow
	$(VENV)/bin/pytest --numprocesses auto --maxprocesses 4 -m slow

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

api: $(VENV)/.demo
	$(VENV)/bin/python docs/api.py

# `make bench ONLY=papers` prints one table.
bench: $(VENV)/.bench
	$(VENV)/bin/python -m experiments.speed $(if $(ONLY),--only $(ONLY))

# `make reproduce ONLY="I fig2"` reruns a part. ONLY=--help lists the parts and options.
reproduce: $(VENV)/.reproduce
	$(VENV)/bin/python -m experiments.reproduce $(ONLY)

# `make default-method ONLY=ablation` prints one table.
default-method: $(VENV)/.reproduce
	$(VENV)/bin/python -m experiments.default_method $(if $(ONLY),--only $(ONLY))

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# Each stamp records an install, so that it is repeated only when the dependencies change.
$(VENV)/.demo: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	@touch $@

$(addprefix $(VENV)/.,test test-slow lint reproduce bench): $(VENV)/.%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[$*]'
	@touch $@
