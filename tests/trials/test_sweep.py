import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest

import nmjax

PARITY = nmjax.problems.parity(max_evals=8)


def searched(rate):
    return nmjax.nonmonotone(optax.sgd(rate))


@pytest.mark.parametrize(
    ("make", "name", "values"),
    [
        (nmjax.nmbbp, "horizon", [20, 0, 1, 10]),
        (optax.adam, "learning_rate", [0.3, 0.001, 1]),
        (searched, "rate", np.array([0.5, 0.01, 2.0])),
    ],
)
def test_compiles_once_and_runs_each_setting_as_it_would_alone(
    make, name, values, compiles_nothing
):
    nmjax.sweep(PARITY, make, **{name: values[:1]})
    with compiles_nothing():
        swept = nmjax.sweep(PARITY, make, **{name: values})
    assert swept.to_frame()[name].tolist() == list(values)
    assert swept.to_frame().value_median.nunique() > 1
    alone = nmjax.run_trials(PARITY, make(**{name: values[1]}))
    np.testing.assert_allclose(np.median(list(swept.values())[1].value / alone.value), 1, 1e-5)


def test_a_grid_and_its_plot():
    swept = nmjax.sweep(
        PARITY, nmjax.nmbpm, learning_rate=[0.1, 0.01], momentum=(0.5, 0.9), horizon=3, seed=1
    )
    assert list(swept)[1] == "learning_rate=0.1, momentum=0.9"
    line = swept.plot().axes[0].lines[1]
    np.testing.assert_array_equal(line.get_ydata(), swept.to_frame().value_median.iloc[[3, 1]])
    plt.close("all")


def test_a_transform_that_branches_on_its_number():
    swept = nmjax.sweep(PARITY, lambda rate: optax.sgd(rate if rate > 0 else 0), rate=[-1.0])
    np.testing.assert_array_equal(swept["rate=-1"].params[0][0], nmjax.draw_starts(PARITY)[0][0])


@pytest.mark.parametrize(
    ("method", "grid", "message"),
    [
        (nmjax.nmbbp(), {"horizon": [1]}, "uncalled"),
        (nmjax.nmbbp, {"horizon": 3}, "at least one setting"),
        (nmjax.nmbbp, {"horizon": []}, "`horizon` has no values"),
        (nmjax.nmbbp, {"horizon": [1, 1]}, "must differ"),
        (nmjax.nmbbp, {"horizon": [1, -1]}, "`horizon`"),
        (nmjax.nmbbp, {"horizons": [1]}, "horizons"),
    ],
)
def test_bad_input_is_named_before_anything_is_compiled(method, grid, message, compiles_nothing):
    with compiles_nothing(), pytest.raises((TypeError, ValueError), match=message):
        nmjax.sweep(PARITY, method, **grid)
