"""Solving small linear systems, in a way that vectorises across trials."""

from typing import Any

import jax
import jax.numpy as jnp

# LAPACK takes one trial at a time. On a CPU it is 5 to 8 times slower at sizes 3 to 5.
_MAX_UNROLLED = 10
_MAX_UNROLLED_DEFINITE = 16  # with no pivoting; beyond this, compiling costs more than it saves
_MAX_UNBLOCKED = 80
_BLOCK = 32


def solve(matrix: jax.Array, rhs: jax.Array) -> jax.Array:
    """The same as `jnp.linalg.solve` with a matrix of right-hand sides."""
    size = len(matrix)
    if size > _MAX_UNROLLED:
        return jnp.linalg.solve(matrix, rhs)
    # Gauss-Jordan elimination with partial pivoting. Masks take the place of swapping rows.
    rows, indices = jnp.concatenate([matrix, rhs], axis=1), jnp.arange(size)
    is_used = jnp.zeros(size, bool)
    for k in range(size):
        candidates = jnp.where(is_used, -1, jnp.abs(rows[:, k]))
        is_pivot = indices == jnp.min(jnp.where(candidates == jnp.max(candidates), indices, size))
        pivot = jnp.sum(jnp.where(is_pivot[:, None], rows, 0), axis=0, keepdims=True)
        pivot /= pivot[0, k]
        rows = jnp.where(is_pivot[:, None], pivot, rows - rows[:, k, None] * pivot)
        is_used |= is_pivot
    # The left part is now a permutation, which this undoes.
    return jnp.sum(rows[:, :size, None] * rows[:, None, size:], axis=0)


def damped_least_squares(columns: jax.Array, rhs: jax.Array, damping: jax.Array) -> jax.Array:
    """The x that minimises |x @ columns - rhs|^2 + damping |x|^2.

    Few columns are orthogonalised. Otherwise it solves the smaller of the two normal equations,
    which squares the condition number. The result is NaN if rounding has made that system
    indefinite, which more damping cures.
    """
    is_wide = len(rhs) < len(columns)
    if not is_wide and len(columns) <= _MAX_UNROLLED:
        return _by_gram_schmidt(columns, rhs, damping)
    gram = columns.T @ columns if is_wide else columns @ columns.T
    # Inflating the diagonal by its rounding error usually keeps a rank-deficient matrix definite.
    margin = 2 * len(gram) ** 0.5 * float(jnp.finfo(gram.dtype).eps)
    damped = jnp.where(jnp.eye(len(gram), dtype=bool), (1 + margin) * gram + damping, gram)
    if is_wide:
        return columns @ solve_definite(damped, rhs)
    return solve_definite(damped, columns @ rhs)


def _by_gram_schmidt(columns: jax.Array, rhs: jax.Array, damping: jax.Array) -> jax.Array:
    """Modified Gram-Schmidt, which loses half as many digits as the normal equations."""
    size = len(columns)
    # Each row is a linear combination of the columns. Its coefficients double as the extra
    # residuals that the damping adds, so they count in the inner products.
    rows = jnp.concatenate([columns, -rhs[None]])
    coefficients = jnp.eye(size + 1, size, dtype=rows.dtype)
    for _ in range(size):
        products = rows @ rows[0] + damping * jnp.sum(coefficients * coefficients[:1], axis=1)
        projections = (products[1:] / products[0])[:, None]
        rows, coefficients = (part[1:] - projections * part[:1] for part in (rows, coefficients))
    return coefficients[0]


def solve_definite(matrix: jax.Array, rhs: jax.Array) -> jax.Array:
    """Solve a symmetric positive definite system. Any other gives NaN.

    It avoids LAPACK, which takes one trial at a time, and whose own threads can slow it a
    hundredfold when the cores are busy.
    """
    size = len(matrix)
    if size > _MAX_UNBLOCKED:
        return _solve_by_blocks(matrix, rhs)

    def eliminate(k: Any, rows: jax.Array) -> jax.Array:
        # Gauss-Jordan elimination, which needs no pivoting here.
        pivot = rows[k] / _positive(rows[k, k])
        is_pivot = jnp.arange(size)[:, None] == k
        return jnp.where(is_pivot, pivot[None], rows - rows[:, k][:, None] * pivot[None])

    rows = jnp.concatenate([matrix, rhs[:, None]], axis=1)
    if size > _MAX_UNROLLED_DEFINITE:
        return jax.lax.fori_loop(0, size, eliminate, rows)[:, -1]
    for k in range(size):
        rows = eliminate(k, rows)
    return rows[:, -1]


def _solve_by_blocks(matrix: jax.Array, rhs: jax.Array) -> jax.Array:
    """Blocked Cholesky factorisation, so that most of the work is matrix products."""
    padding = -len(rhs) % _BLOCK
    size, indices = len(rhs) + padding, jnp.arange(_BLOCK)[:, None]
    rows = jnp.concatenate([jnp.pad(matrix, (0, padding)), jnp.pad(rhs, (0, padding))[:, None]], 1)

    def factor_block(number: jax.Array, upper: jax.Array) -> jax.Array:
        first = number * _BLOCK

        def eliminate(k: jax.Array, block: jax.Array) -> jax.Array:
            root = jnp.sqrt(_positive(block[k, first + k]))
            pivot = block[k][None] / root
            below = block - block[:, first + k][:, None] / root * pivot
            return jnp.where(indices > k, below, jnp.where(indices == k, pivot, block))

        above = jax.lax.dynamic_slice_in_dim(upper, first, _BLOCK, axis=1)
        block = jax.lax.dynamic_slice_in_dim(rows, first, _BLOCK) - above.T @ upper
        block = jax.lax.fori_loop(0, jnp.minimum(_BLOCK, len(rhs) - first), eliminate, block)
        return jax.lax.dynamic_update_slice_in_dim(upper, block, first, axis=0)

    upper = jax.lax.fori_loop(0, size // _BLOCK, factor_block, jnp.zeros_like(rows))

    def substitute(done: jax.Array, solution: jax.Array) -> jax.Array:
        k = len(rhs) - 1 - done
        row = upper[k]
        return solution.at[k].set((row[-1] - jnp.sum(row[:-1] * solution)) / row[k])

    return jax.lax.fori_loop(0, len(rhs), substitute, jnp.zeros(size, rows.dtype))[: len(rhs)]


def _positive(pivot: jax.Array) -> jax.Array:
    return jnp.where(pivot > 0, pivot, jnp.nan)
