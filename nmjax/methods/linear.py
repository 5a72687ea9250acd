"""Solving small linear systems, in a way that vectorises across trials."""

from typing import Any

import jax
import jax.numpy as jnp

# Measured on a CPU: LAPACK takes one trial at a time, and is 5 to 8 times slower at sizes 3 to 5.
_LARGEST_UNROLLED = 10
# Without pivoting. Beyond this, unrolling takes longer to compile than it saves.
_LARGEST_UNROLLED_DEFINITE = 16
_LARGEST_UNBLOCKED = 80
_BLOCK = 32


def solve(matrix: jax.Array, sides: jax.Array) -> jax.Array:
    """The same as `jnp.linalg.solve` with a matrix of right-hand sides."""
    size = len(matrix)
    if size > _LARGEST_UNROLLED:
        return jnp.linalg.solve(matrix, sides)
    # Gauss-Jordan elimination with partial pivoting. Masks take the place of swapping rows.
    rows, numbers = jnp.concatenate([matrix, sides], axis=1), jnp.arange(size)
    is_used = jnp.zeros(size, bool)
    for k in range(size):
        merit = jnp.where(is_used, -1, jnp.abs(rows[:, k]))
        is_pivot = numbers == jnp.min(jnp.where(merit == jnp.max(merit), numbers, size))
        pivot = jnp.sum(jnp.where(is_pivot[:, None], rows, 0), axis=0, keepdims=True)
        pivot /= pivot[0, k]
        rows = jnp.where(is_pivot[:, None], pivot, rows - rows[:, k, None] * pivot)
        is_used |= is_pivot
    # The left part is now a permutation, which this undoes.
    return jnp.sum(rows[:, :size, None] * rows[:, None, size:], axis=0)


def damped_least_squares(columns: jax.Array, side: jax.Array, damping: jax.Array) -> jax.Array:
    """The x that minimises |x @ columns - side|^2 + damping |x|^2, by way of the smaller system.

    It is NaN if rounding has made that system indefinite, which more damping cures.
    """
    is_wide = len(side) < len(columns)
    if not is_wide and len(columns) <= _LARGEST_UNROLLED:
        return _by_gram_schmidt(columns, side, damping)
    gram = columns.T @ columns if is_wide else columns @ columns.T
    # Enough to outweigh the rounding of the products, as a rule, when the rank is deficient.
    margin = 2 * len(gram) ** 0.5 * float(jnp.finfo(gram.dtype).eps)
    damped = jnp.where(jnp.eye(len(gram), dtype=bool), (1 + margin) * gram + damping, gram)
    if is_wide:
        return columns @ solve_definite(damped, side)
    return solve_definite(damped, columns @ side)


def _by_gram_schmidt(columns: jax.Array, side: jax.Array, damping: jax.Array) -> jax.Array:
    """Orthogonalising loses half as many digits as the normal equations, and suits few columns."""
    size = len(columns)
    # Each row is a combination of the columns, and keeps its coefficients. They are also the
    # residuals that the damping adds, so they count in its length.
    rows = jnp.concatenate([columns, -side[None]])
    coefficients = jnp.eye(size + 1, size, dtype=rows.dtype)
    for _ in range(size):
        products = rows @ rows[0] + damping * jnp.sum(coefficients * coefficients[:1], axis=1)
        shares = (products[1:] / products[0])[:, None]
        rows, coefficients = (part[1:] - shares * part[:1] for part in (rows, coefficients))
    return coefficients[0]


def solve_definite(matrix: jax.Array, side: jax.Array) -> jax.Array:
    """Solve a symmetric positive definite system. Any other gives NaN.

    It avoids LAPACK, which takes one trial at a time, and whose own threads can slow it a
    hundredfold when the cores are busy.
    """
    size = len(matrix)
    if size > _LARGEST_UNBLOCKED:
        return _solve_by_blocks(matrix, side)

    def eliminate(k: Any, rows: jax.Array) -> jax.Array:
        # Gauss-Jordan elimination, which needs no pivoting here.
        pivot = rows[k] / _positive(rows[k, k])
        is_pivot = jnp.arange(size)[:, None] == k
        return jnp.where(is_pivot, pivot[None], rows - rows[:, k][:, None] * pivot[None])

    rows = jnp.concatenate([matrix, side[:, None]], axis=1)
    if size > _LARGEST_UNROLLED_DEFINITE:
        return jax.lax.fori_loop(0, size, eliminate, rows)[:, -1]
    for k in range(size):
        rows = eliminate(k, rows)
    return rows[:, -1]


def _solve_by_blocks(matrix: jax.Array, side: jax.Array) -> jax.Array:
    """Cholesky's method on a few rows at a time, so that most of the work is matrix products."""
    padding = -len(side) % _BLOCK
    size, numbers = len(side) + padding, jnp.arange(_BLOCK)[:, None]
    rows = jnp.concatenate([jnp.pad(matrix, (0, padding)), jnp.pad(side, (0, padding))[:, None]], 1)

    def factor_block(number: jax.Array, upper: jax.Array) -> jax.Array:
        first = number * _BLOCK

        def eliminate(k: jax.Array, block: jax.Array) -> jax.Array:
            root = jnp.sqrt(_positive(block[k, first + k]))
            pivot = block[k][None] / root
            below = block - block[:, first + k][:, None] / root * pivot
            return jnp.where(numbers > k, below, jnp.where(numbers == k, pivot, block))

        above = jax.lax.dynamic_slice_in_dim(upper, first, _BLOCK, axis=1)
        block = jax.lax.dynamic_slice_in_dim(rows, first, _BLOCK) - above.T @ upper
        block = jax.lax.fori_loop(0, jnp.minimum(_BLOCK, len(side) - first), eliminate, block)
        return jax.lax.dynamic_update_slice_in_dim(upper, block, first, axis=0)

    upper = jax.lax.fori_loop(0, size // _BLOCK, factor_block, jnp.zeros_like(rows))

    def substitute(done: jax.Array, solution: jax.Array) -> jax.Array:
        k = len(side) - 1 - done
        row = upper[k]
        return solution.at[k].set((row[-1] - jnp.sum(row[:-1] * solution)) / row[k])

    return jax.lax.fori_loop(0, len(side), substitute, jnp.zeros(size, rows.dtype))[: len(side)]


def _positive(pivot: jax.Array) -> jax.Array:
    return jnp.where(pivot > 0, pivot, jnp.nan)
