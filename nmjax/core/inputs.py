"""Check users' numbers before JAX gets them, as it would silently drop a mask or cast to 32 bits.

Each array is judged on its own. So the checks cannot see that two arrays will be subtracted, nor
what the loss computes in NumPy.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.core.space import PyTree

_FLOAT32 = np.finfo(np.float32)
# A cast ruins numbers if it moves one by more than this fraction of their range.
_MOST_ERROR = 1e-3
# Numbers whose range is below this fraction of their size differ by float64's rounding alone.
_ROUNDING_NOISE = 1e-11
_FEW = 10  # numbers


def is_data(leaf: Any) -> bool:
    """Whether this is passed to compiled code as data, in place of being fixed in the code."""
    return isinstance(leaf, float | jax.Array) or hasattr(type(leaf), "__array__")


def as_array(leaf: Any) -> np.ndarray:
    """As a NumPy array in a byte order and a dtype that JAX takes."""
    array = np.asarray(leaf)
    if array.dtype == object:  # as from a frame with columns of several dtypes
        array = np.array(array.tolist())
    widest = {np.longdouble: np.float64, np.clongdouble: np.complex128}.get(array.dtype.type)
    return array.astype(widest or array.dtype.newbyteorder("="), copy=False)


def check_unmasked(name: str, tree: PyTree, way_out: str = "Fill them in.") -> None:
    """Refuse any masked entries in a pytree, which would be read as the numbers under the mask."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
            raise ValueError(f"`{name}{jax.tree_util.keystr(path)}` has masked entries. {way_out}")


def read_start(name: str, params: PyTree) -> PyTree:
    """The params, with whole Python numbers made floats and arrays in a form that JAX takes.

    A whole number in a class of the user's own may be a setting, so that is left to be refused.
    """
    check_unmasked(name, params)

    def is_leaf(node: Any) -> bool:
        return not isinstance(node, list | tuple | dict | None)

    def read(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):  # `jax.jit` makes a whole number a weakly typed array
            is_whole = jax.typeof(leaf).weak_type and jnp.issubdtype(leaf.dtype, jnp.integer)
            return leaf.astype(float) if is_whole else leaf
        if type(leaf) is not int and not is_data(leaf):
            return leaf
        return float(leaf) if type(leaf) in (int, float) else as_array(leaf)

    return jax.tree.map(read, params, is_leaf=is_leaf)


def _arrays_in(name: str, tree: PyTree) -> Iterator[tuple[str, np.ndarray]]:
    """Each array or list of floats that JAX has yet to cast, and how a user would write it."""

    def is_list_of_floats(node: Any) -> bool:
        is_list = type(node) in (list, tuple) and node is not tree
        return is_list and len(node) > 1 and all(isinstance(item, float) for item in node)

    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=is_list_of_floats):
        if (is_data(leaf) or is_list_of_floats(leaf)) and not isinstance(leaf, jax.Array):
            yield name + jax.tree_util.keystr(path), as_array(leaf)


def check_data(name: str, tree: PyTree) -> None:
    """Refuse a pytree of data unless JAX would see the numbers that it holds."""
    check_unmasked(name, tree, "Leave them out, or fill them and pass the mask as well.")
    for place, array in _arrays_in(name, tree):
        if array.dtype.kind in "mMOSU":
            raise TypeError(
                f"`{place}` must hold numbers, none of them missing, not {array.dtype}. "
                "Give a date or a time as, say, the seconds since the first."
            )
        refuse(place, harm_of_cast(array))


def refuse(name: str, harm: str | None) -> None:
    """Raise an error, if there is any `harm`."""
    if harm is not None:
        raise ValueError(
            f'`{name}` {harm}, or call `jax.config.update("jax_enable_x64", True)` first.'
        )


def harm_of_cast(array: np.ndarray) -> str | None:
    """What JAX's cast would ruin in an array, and a way out. None if it would do no such harm."""
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow == array.dtype or not array.size:
        return None
    if array.dtype.kind == "c":
        return harm_of_float32(array.real, array.imag)
    if array.dtype.kind == "f":
        return harm_of_float32(array)
    low, high = int(array.min()), int(array.max())
    if np.iinfo(narrow).min <= low and high <= np.iinfo(narrow).max:
        return None
    return (
        f"holds {max(low, high, key=abs):,}, which does not fit in JAX's {narrow}. "
        "Cast it with `.astype(float)`, change its units"
    )


def harm_of_float32(*parts: np.ndarray) -> str | None:
    """As `harm_of_cast`, for float64 numbers, or the two parts of complex ones."""
    # A NaN is passed over in what follows, and an infinity would swamp the rest.
    finite = [np.where(np.isinf(p), np.nan, p) if np.isinf(p).any() else p for p in parts]
    largest = max(abs(end.reduce(p, None, initial=0)) for p in finite for end in (np.fmin, np.fmax))
    if largest > float(_FLOAT32.max):
        return f"reaches {largest:.3g}, which is infinite in float32. Change its units"
    # Tiny numbers among larger ones, as in the tail of a curve, lose nothing that matters.
    if 0 < largest < float(_FLOAT32.tiny):
        return f"reaches only {largest:.3g}, which is zero in float32. Change its units"
    return next(filter(None, (_lost_differences(part.squeeze()) for part in finite)), None)


def _lost_differences(array: np.ndarray) -> str | None:
    """Find a quantity that varies little about a large value: the whole, or a row or a column."""
    tables = [array.reshape(1, -1)]
    for axis, count in enumerate(array.shape if array.ndim > 1 else ()):
        # A short row across many long columns holds several quantities, and is not one itself.
        if array.size // count >= min(count, _FEW):
            tables.append(np.moveaxis(array, axis, 0).reshape(count, -1))
    for rows in tables:
        low, high = np.fmin.reduce(rows, 1), np.fmax.reduce(rows, 1)
        size, spread = np.maximum(-low, high), high - low
        varies = (spread > _ROUNDING_NOISE * size) & (size > _FLOAT32.tiny)
        allowed = _MOST_ERROR * spread
        if rows.shape[1] > 1 / _MOST_ERROR:  # Evenly spaced times must also stay distinct.
            steps = np.abs(np.diff(rows[:, : 2 * _FEW]))
            is_even = 2 * steps.min(1) > steps.max(1)
            allowed = np.where(is_even, np.minimum(allowed, steps.min(1) / 2), allowed)
        # Most rows are cleared by their range alone, and only the largest of the rest are read.
        is_coarse = varies & (size * _FLOAT32.eps > allowed)
        (coarse,) = np.nonzero(is_coarse)
        for i in coarse[np.argsort(-size[coarse])[:_FEW]]:
            # A row whose values lie among those of sound rows, such as the flat edge of an image,
            # is not a separate quantity. Its small differences then do not matter.
            is_near = (low <= high[i] + size[i] / 2) & (high >= low[i] - size[i] / 2)
            if np.any(varies & ~is_coarse & is_near):
                continue
            numbers = rows[i][~np.isnan(rows[i])]
            error = np.abs(numbers - numbers.astype(np.float32)).max()
            if error > allowed[i] and not _is_a_rounded_constant(numbers):
                return (
                    f"has numbers that vary by only {spread[i]:.3g} near {high[i]:.6g}, and "
                    f"float32 would move them by up to {error:.2g}. Subtract that offset in NumPy"
                )
    return None


def _is_a_rounded_constant(numbers: np.ndarray) -> bool:
    """Whether they take only a few values, over and over."""
    counts, _ = np.histogram(numbers - numbers.min(), round(1 / _MOST_ERROR))
    return bool(np.count_nonzero(counts) <= min(_FEW, len(numbers) // 4))
