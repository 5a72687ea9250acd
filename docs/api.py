"""Write api.md from the docstrings: `make api`."""

import functools
import inspect
import re
import textwrap
from pathlib import Path

import nmjax
from nmjax.report.printable import Printable

PAGE = Path(__file__).with_suffix(".md")


def _markdown(docstring: str) -> str:
    """Google's sections become lists, and examples and formulas become code."""
    blocks = []
    for block in re.split(r"\n\n(?=\S)", docstring):
        heading, _, body = block.partition("\n")
        if heading in ("Args:", "Attributes:"):
            blocks.append(re.sub(r"(?m)^([*\w]+): ", r"- `\1`: ", textwrap.dedent(body)))
        elif heading == "Example:":
            blocks.append(f"```pycon\n{textwrap.dedent(body)}\n```")
        else:
            blocks.append(re.sub(r"`[^`]*`|\n {4}.*|([<*])", _escaped, block))
    return "\n\n".join(blocks)


def _escaped(match: re.Match) -> str:
    return f"\\{match[1]}" if match[1] else match[0]


def _signature(function) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))


def _entry(name: str, thing, level: int = 3) -> list[str]:
    parts = [f"{'#' * level} `{name}`"]
    if inspect.isfunction(thing) or thing in (nmjax.Problem, nmjax.SumOfSquares):
        call = name.rpartition(".")[2] + _signature(thing)
        parts.append(f"```text\n{textwrap.fill(call, 100, subsequent_indent='    ')}\n```")
    parts.append(_markdown(inspect.getdoc(thing)))
    members = dict(vars(thing)) if inspect.isclass(thing) else {}
    if Printable in getattr(thing, "__bases__", ()):  # which has no entry of its own
        members |= vars(Printable)
    for member, part in members.items():
        is_callable = isinstance(part, property | functools.cached_property) or inspect.isfunction(
            part
        )
        if is_callable and part.__doc__ and not member.startswith("_"):
            parts += _entry(f"{thing.__name__}.{member}", part, level + 1)
    return parts


def page() -> str:
    parts = ["<!-- Written by `make api`, from the docstrings. -->", "# API reference"]
    for module in nmjax, nmjax.problems, nmjax.mlp, nmjax.methods:
        things = {name: getattr(module, name) for name in module.__all__}
        things = {name: thing for name, thing in things.items() if callable(thing)}
        parts += [f"## `{module.__name__}`", inspect.getdoc(module).partition("\n")[0]]
        anchor = module.__name__.replace(".", "")
        parts.append(", ".join(f"[{name}](#{anchor}{name.lower()})" for name in things))
        for name, thing in things.items():
            parts += _entry(f"{module.__name__}.{name}", thing)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
