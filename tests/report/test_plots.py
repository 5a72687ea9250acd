import io

import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest

import nmjax

CAMEL = nmjax.problems.six_hump_camel(max_evals=60)
LABELS = ["_hidden", r"$\broken{$"]


@pytest.fixture(scope="module")
def study():
    methods = dict(zip(LABELS, [nmjax.nmbbp(horizon=3), optax.sgd(0.01)], strict=True))
    return nmjax.compare(CAMEL, methods, trials=51, history=True)


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


@pytest.mark.parametrize("kind", ["solved", "convergence", "waterfall"])
def test_draws_on_the_axes_given_and_labels_stay_text(study, ax, kind):
    assert study.plot(kind, ax=ax) is ax.figure
    assert len(plt.get_fignums()) == 1
    assert [text.get_text() for text in ax.get_legend().get_texts()] == LABELS
    ax.figure.savefig(io.BytesIO())
    trials, (x, y) = study[LABELS[0]], ax.lines[0].get_data()
    expected = {
        "solved": lambda: [np.mean(trials.success & (trials.num_evals <= n)) for n in x],
        "convergence": lambda: np.median(trials.history.lowest, axis=0),
        "waterfall": lambda: sorted(trials.value),
    }
    np.testing.assert_allclose(y, expected[kind]())


@pytest.mark.parametrize("kind", ["convergence", "waterfall"])
def test_trials_that_cannot_be_drawn_are_named(kind, ax):
    starts = nmjax.draw_starts(CAMEL, 51)
    starts[:17] = np.nan
    nmjax.run_trials(CAMEL, nmjax.nmbbp(horizon=3), starts=starts, history=True).plot(kind, ax=ax)
    assert ax.get_legend().get_texts()[0].get_text() == "(17 not finite)"


def test_one_run(study, ax):
    run = study[LABELS[0]].best
    loss, step, horizon = nmjax.plot_run(run, ax=ax).axes
    assert loss.lines[0].get_ydata().min() == run.value
    assert [line.get_ydata().shape for line in step.lines] == [(run.num_steps + 1,)]
    assert set(horizon.lines[0].get_ydata()[1:]) == {3}
    with pytest.raises(ValueError, match="one run"):
        nmjax.plot_run(study[LABELS[0]])


def test_a_trajectory_runs_from_the_start_to_the_result(study, ax):
    nmjax.plot_trajectory(CAMEL, study[LABELS[1]][0], ax=ax)
    path = ax.lines[0].get_xydata()
    np.testing.assert_allclose(
        path[[0, -1]], [nmjax.draw_starts(CAMEL, 1)[0], study[LABELS[1]].params[0]], atol=1e-3
    )
    assert ax.collections[0].levels.min() >= -1.0317


def test_a_profile_counts_problems_within_a_factor_of_the_best(study, ax):
    quick, slow = study.values()
    orders = [{"a": quick, "b": slow}, {"a": quick, "b": slow}, {"a": slow, "b": quick}]
    nmjax.Studies({str(i): nmjax.Study(None, runs) for i, runs in enumerate(orders)}).plot(ax=ax)
    costs = study.to_frame().evals_per_success
    np.testing.assert_allclose(
        ax.lines[0].get_xydata()[:2], [[1, 2 / 3], [costs.max() / costs.min(), 1]]
    )


@pytest.mark.usefixtures("ax")
def test_what_a_plot_lacks_is_named():
    trials = nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=200)
    assert trials.plot().axes[0].get_legend() is None
    with pytest.raises(ValueError, match="history=True"):
        trials.plot("convergence")
    with pytest.raises(ValueError, match="`kind`"):
        trials.plot("pie")
