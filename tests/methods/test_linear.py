import jax
import numpy as np
import pytest

from nmjax.methods import linear


@pytest.mark.usefixtures("x64", "strict")
@pytest.mark.parametrize("size", [1, 2, 5, 10, 11])
def test_solve_agrees_with_numpy_even_when_it_must_pivot(size):
    rng = np.random.default_rng(size)
    matrices, sides = rng.normal(size=(50, size, size)), rng.normal(size=(50, size, 2))
    matrices[0] = np.eye(size)[::-1]
    matrices[1, 0, 0] = 1e-30
    solved = jax.jit(jax.vmap(linear.solve))(matrices, sides)
    np.testing.assert_allclose(solved, np.linalg.solve(matrices, sides), rtol=1e-8)


@pytest.mark.parametrize("entry", [1.0, np.nan])
def test_a_singular_matrix_gives_no_finite_answer(entry):
    assert not np.isfinite(linear.solve(np.full((3, 3), entry), np.eye(3))).any()


@pytest.mark.usefixtures("x64", "strict")
@pytest.mark.parametrize("size", [3, 17, 81])  # unrolled, in a loop, and by blocks
def test_solve_definite_agrees_with_numpy_and_gives_nan_if_indefinite(size):
    rng = np.random.default_rng(size)
    factor, side = rng.normal(size=(size, size + 1)), rng.normal(size=size)
    matrix = factor @ factor.T
    shifted = matrix - 2 * np.linalg.eigvalsh(matrix)[0] * np.eye(size)
    solve = jax.jit(jax.vmap(linear.solve_definite, (0, None)))
    solved, refused = solve(np.stack([matrix, shifted]), side)
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, side), rtol=1e-8)
    assert np.isnan(refused).all()
