import jax
import numpy as np
import pytest

import nmjax
from experiments.speed.textbook import textbook_nmbbp


@pytest.mark.usefixtures("x64")
def test_the_textbook_baseline_does_the_same_work_as_the_engine():
    problem = nmjax.problems.sincos(goal=2.0, max_evals=25)
    starts = nmjax.draw_starts(problem, 50)
    textbook = jax.vmap(lambda params: textbook_nmbbp(problem, params))(starts)
    trials = nmjax.run_trials(problem, nmjax.nmbbp(), starts=starts)
    assert 0 < trials.success.sum() < 50
    np.testing.assert_array_equal(textbook.num_evals, trials.num_evals)
    np.testing.assert_allclose(textbook.value[trials.success], trials.value[trials.success], 1e-5)
