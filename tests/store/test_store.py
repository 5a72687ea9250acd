import collections
import dataclasses
import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmjax
from nmjax.pool import scheduler
from nmjax.store import signature
from nmjax.store.resume import Store

PARITY = nmjax.problems.parity()
METHOD = nmjax.nmbbp()


def run(store, problem=PARITY, method=METHOD, **options):
    return nmjax.run_trials(problem, method, store=store, **{"trials": 200} | options)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fill_the_disk_after(parts, monkeypatch):
    """Save after every call of the engine, of which there are many."""
    monkeypatch.setattr(scheduler, "_SECONDS_PER_CALL", 1e-9)
    monkeypatch.setattr(Store, "save_if_due", Store.save)
    writes = iter(
        range(2 * (parts + 2))
    )  # of a file and its folder; a manifest and a mark come first

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)


def test_a_store_changes_no_bit_and_more_trials_extend_it(tmp_path):
    expected = run(None, trials=500)
    chex.assert_trees_all_equal(run(tmp_path), nmjax.load(tmp_path), expected[:200])
    before = files_of(tmp_path)
    chex.assert_trees_all_equal(run(tmp_path, trials=70), expected[:70])
    assert files_of(tmp_path) == before
    chex.assert_trees_all_equal(run(tmp_path, trials=500), nmjax.load(tmp_path), expected)
    assert {item for item in before.items() if item[1]} < files_of(tmp_path).items()
    assert nmjax.load(tmp_path).summary().success == expected.success.mean()


def odd_network():
    """The matrix library rounds its products differently in different lanes."""
    x, y = np.split(np.random.default_rng(0).normal(size=(101, 10)), [7], axis=1)
    return nmjax.mlp_problem(x, y, (13, 11), max_evals=30)


@pytest.mark.parametrize(
    "options",
    [
        {"method": None, "history": True},
        {"keep_params": False},
        {"problem": odd_network(), "method": optax.lbfgs(), "trials": 90},
    ],
    ids=["history", "no params", "odd"],
)
def test_after_a_full_disk_it_resumes_to_the_same_bits(options, tmp_path, monkeypatch):
    whole = run(tmp_path / "whole", **options)
    with monkeypatch.context() as patch:
        fill_the_disk_after(3, patch)
        with pytest.raises(OSError, match="No space"):
            run(tmp_path / "broken", **options)
    parts = list((tmp_path / "broken").glob("trials-*"))
    assert 0 < sum(len(np.load(part)["trial"]) for part in parts) < len(whole)
    resumed = run(tmp_path / "broken", **options)
    chex.assert_trees_all_equal(resumed, nmjax.load(tmp_path / "broken"), whole)
    chex.assert_trees_all_equal(resumed.best, nmjax.load(tmp_path / "broken").best, whole.best)
    parts = (tmp_path / "broken").glob("trials-*")
    assert sorted(np.concatenate([np.load(part)["trial"] for part in parts])) == [
        *range(len(whole))
    ]


def test_an_unfinished_store_gives_its_first_trials_and_not_its_quickest(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fill_the_disk_after(100, patch)
        with pytest.raises(OSError, match="No space"):
            run(tmp_path, trials=2000)
    with pytest.warns(UserWarning, match="of 2,000 trials"):
        first = nmjax.load(tmp_path)
    chex.assert_trees_all_equal(first, run(None, trials=2000)[: len(first)])


def test_without_params_the_best_of_any_first_trials_still_has_them(tmp_path):
    full, lean = run(None), run(tmp_path, keep_params=False)
    assert lean.params is None
    for count in 200, 101, 30:
        chex.assert_trees_all_equal(
            run(tmp_path, keep_params=False, trials=count).best, full[:count].best
        )


X, Y = PARITY.args
OTHERS = {
    "seed": {"seed": 1},
    "goal": {"problem": nmjax.problems.parity(goal=0.02)},
    "max_evals": {"problem": nmjax.problems.parity(max_evals=999)},
    "data": {"problem": dataclasses.replace(PARITY, args=(X, Y + 1e-6 * X[:, :1]))},
    "loss": {"problem": dataclasses.replace(PARITY, loss=lambda *a: 1.1 * PARITY.loss(*a))},
    "starts": {"starts": nmjax.draw_starts(PARITY, 200, seed=5)},
    "method": {"method": nmjax.nmbbp(horizon=9)},
    "keep_params": {"keep_params": False},
}


@pytest.mark.parametrize("is_same_release", [True, False])
@pytest.mark.parametrize("name", OTHERS)
def test_other_trials_are_refused_by_name(name, is_same_release, tmp_path, monkeypatch):
    expected, before = run(tmp_path), files_of(tmp_path)
    if not is_same_release:
        monkeypatch.setattr(signature, "releases", lambda: {"jax": "later"})
    with pytest.raises(nmjax.StoreError, match=f"differs in its {name}"):
        run(tmp_path, **OTHERS[name])
    chex.assert_trees_all_equal(run(tmp_path), expected)
    assert files_of(tmp_path) == before


def test_a_closure_is_refused_though_its_first_steps_agree(tmp_path):
    def scheduled(step):
        return optax.sgd(optax.piecewise_constant_schedule(0.1, {step: 0.5}))

    run(tmp_path, method=scheduled(500))
    run(tmp_path, method=scheduled(500))
    with pytest.raises(nmjax.StoreError, match="differs in its method"):
        run(tmp_path, method=scheduled(600))


def test_given_starts_may_grow_but_not_change(tmp_path):
    starts = nmjax.draw_starts(PARITY, 200)
    run(tmp_path, starts=jax.tree.map(lambda rows: rows[:100], starts), trials=None)
    chex.assert_trees_all_equal(run(tmp_path, starts=starts), run(None))
    starts[0][1][150] += 1e-3
    with pytest.raises(nmjax.StoreError, match="given starts"):
        run(tmp_path, starts=starts)


@pytest.mark.parametrize("pattern", ["trials-*", "manifest.json"])
def test_any_damage_to_a_file_is_reported(pattern, tmp_path):
    run(tmp_path)
    file = next(tmp_path.glob(pattern))
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(whole), size=20):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            file.write_bytes(damaged)
            with pytest.raises(nmjax.StoreError, match=file.name):
                nmjax.load(tmp_path)
    with pytest.raises(nmjax.StoreError, match=file.name):
        run(tmp_path)


def test_a_lost_part_is_reported_and_run_again_and_a_stray_one_refused(tmp_path):
    expected, _ = run(tmp_path / "a"), run(tmp_path / "b", seed=1)
    next((tmp_path / "a").glob("trials-*")).unlink()
    with pytest.raises(nmjax.StoreError, match="a file is missing"):
        nmjax.load(tmp_path / "a")
    chex.assert_trees_all_equal(run(tmp_path / "a"), expected)
    shutil.copy(next((tmp_path / "b").glob("trials-*")), tmp_path / "a")
    with pytest.raises(nmjax.StoreError, match="another store"):
        nmjax.load(tmp_path / "a")


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(nmjax.StoreError, match=r"thesis\.tex"):
        run(tmp_path)
    with pytest.raises(FileNotFoundError, match="no store"):
        nmjax.load(tmp_path)
    assert len(files_of(tmp_path)) == 1


def test_writers_at_once_agree_or_are_refused(tmp_path):
    with ThreadPoolExecutor(4) as executor:
        seeds = [0, 1, 0, 1]
        futures = [executor.submit(run, tmp_path, seed=seed) for seed in seeds]
    winners = [future.result() for future in futures if future.exception() is None]
    assert len(winners) == sum(isinstance(f.exception(), nmjax.StoreError) for f in futures) == 2
    chex.assert_trees_all_equal(*winners, nmjax.load(tmp_path))


def test_studies_are_stored_and_methods_can_be_added(tmp_path):
    methods = {"../z": METHOD, "a": nmjax.nmbbp(horizon=1), "A": nmjax.nmbbp(horizon=2)}
    nmjax.compare({"p": PARITY}, {"../z": METHOD}, store=tmp_path / "s")
    studies, loaded = (
        nmjax.compare({"p": PARITY}, methods, store=tmp_path / "s"),
        nmjax.load(tmp_path / "s"),
    )
    assert list(loaded["p"]) == list(methods)
    assert str(loaded) == str(studies)
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    with pytest.raises(nmjax.StoreError, match="seed"):
        nmjax.compare({"p": PARITY}, {"new": METHOD}, seed=1, store=tmp_path / "s")
    with pytest.raises(nmjax.StoreError, match="holds several studies"):
        run(tmp_path / "s")


def target_problem(targets, key="error", dtype=np.float32):
    def loss(w, target, _):
        return (w - target) ** 2, {key: (w - target).astype(dtype)}

    return nmjax.Problem(
        loss, jax.random.normal, (nmjax.per_trial(targets), np.float32), has_aux=True
    )


def test_results_of_other_names_or_of_dtypes_that_numpy_lacks_are_refused(tmp_path):
    run(tmp_path, target_problem([1.0, 2]), trials=None)
    with pytest.raises(nmjax.StoreError, match="names or shapes"):
        run(tmp_path, target_problem([1.0, 2, 3], key="miss"), trials=None)
    with pytest.raises(TypeError, match=r"`aux\.error`, which is bfloat16"):
        run(tmp_path / "new", target_problem([1.0], dtype=jnp.bfloat16), trials=None)


def test_a_study_is_checked_whole_before_anything_is_written(tmp_path):
    nmjax.compare(target_problem([1.0, 2, 3, 4]), {"A": METHOD}, store=tmp_path)
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/a.png").write_text("mine")
    before = files_of(tmp_path)
    with pytest.raises(nmjax.StoreError, match="per-trial data"):
        nmjax.compare(target_problem([1.0, 2, 3, 40]), {"B": METHOD}, store=tmp_path)
    methods = {"B": METHOD, "A": nmjax.nmbbp(horizon=1)}
    with pytest.raises(nmjax.StoreError, match="method"):
        nmjax.compare(target_problem([1.0, 2, 3, 4]), methods, store=tmp_path)
    assert files_of(tmp_path) == before
    assert list(nmjax.load(tmp_path)) == ["A"]


def test_a_study_that_lacks_a_method_says_so(tmp_path, monkeypatch):
    methods, turns = {"A": METHOD, "B": METHOD}, iter([Store.begin, lambda store: 1 / 0])
    with monkeypatch.context() as patch:
        patch.setattr(Store, "begin", lambda store: next(turns)(store))
        with pytest.raises(ZeroDivisionError):
            nmjax.compare(PARITY, methods, store=tmp_path)
    with pytest.warns(UserWarning, match="the first 0 of 100"):
        assert list(nmjax.load(tmp_path)) == ["A"]
    shutil.rmtree(next(tmp_path.glob("B.*")))
    with pytest.raises(nmjax.StoreError, match="1 of its 2 folders"):
        nmjax.load(tmp_path)


def test_a_sweep_can_be_extended(tmp_path):
    for horizons in [1], [1, 20]:
        nmjax.sweep(PARITY, nmjax.nmbbp, horizon=horizons, store=tmp_path)
    assert list(nmjax.load(tmp_path)) == ["horizon=1", "horizon=20"]


def test_a_change_behind_a_callback_is_refused(tmp_path):
    scale = np.ones((), np.float32)

    def loss(w):
        return w**2 * jax.pure_callback(scale.copy, jax.ShapeDtypeStruct((), np.float32))

    for trials in 2, 3:
        run(tmp_path, nmjax.Problem(loss, jax.random.normal), trials=trials)
    scale += 0.01
    with pytest.raises(nmjax.StoreError, match="differs in its loss"):
        run(tmp_path, nmjax.Problem(loss, jax.random.normal), trials=3)


def test_the_probe_refuses_a_loss_whose_code_looks_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(signature, "_digest_of_code", lambda *programs: "opaque")
    run(tmp_path, nmjax.Problem(lambda w: (w - 1) ** 2, jax.random.normal), trials=2)
    with pytest.raises(nmjax.StoreError, match="differs in its loss"):
        run(tmp_path, nmjax.Problem(lambda w: (w - 2) ** 2, jax.random.normal), trials=2)


def test_any_pytree_comes_back_in_its_precision(tmp_path):
    pair = collections.namedtuple("Pair", "left right")

    def init(key):
        layer = eqx.nn.Linear(1, 1, key=key)
        return {"a.b": jnp.float32(1), "a": {"b": pair(layer, None)}, "c": {3: (jnp.zeros(0),)}}

    def loss(params):
        return optax.tree.norm(optax.tree.add(params, optax.tree.ones_like(params)), squared=True)

    with jax.enable_x64():
        trials = run(tmp_path, nmjax.Problem(loss, init, max_evals=3), trials=4, history="params")
    plain = nmjax.load(tmp_path).params
    assert plain["a"]["b"].left["weight"].dtype == np.float64
    assert plain["c"][3][0].shape == (4, 0)
    like = nmjax.load(tmp_path, like=init(jax.random.key(0)))
    chex.assert_trees_all_equal(like, trials, strict=True)


FIRST = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("name", ["study", "lean"])
def test_a_store_of_version_1_opens_whole(name):
    """Never make these files again. The JSON holds what the run returned."""
    loaded = nmjax.load(FIRST / name)
    tree = dict(loaded) if name == "study" else {"all": loaded, "best": loaded.best}
    found = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
    for path, (dtype, values) in json.loads((FIRST / f"{name}.json").read_text()).items():
        np.testing.assert_array_equal(found[path], np.array(values, dtype), strict=True)
    assert "6 trials" in str(loaded)


def test_a_store_of_release_0_6_resumes(tmp_path):
    shutil.copytree(FIRST / "lean", tmp_path / "lean")
    stored_trials = nmjax.load(tmp_path / "lean")
    with jax.enable_x64():
        trials = run(tmp_path / "lean", nmjax.problems.xor(), None, trials=9, keep_params=False)
    chex.assert_trees_all_equal(trials[:6], stored_trials)
    chex.assert_trees_all_equal(trials, nmjax.load(tmp_path / "lean"))
    assert trials.success.all()
    assert trials.num_hessians is None
