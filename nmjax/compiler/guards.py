"""Rewrite a program so that, compiled and mapped, it gives what eager JAX gives for one trial.

Three things would otherwise go wrong, under plain `jax.jit` and `jax.vmap` too:

- XLA may compute an array twice, and round it differently each time. The gradient of `max` looks
  for the entry that equals the maximum, and then finds none.
- On a CPU, a batch of LAPACK calls waits for XLA's threads while it holds one of them. When every
  thread waits so, the process hangs.
- Under `vmap`, the "rbg" generators draw a whole batch's numbers from its first key.

The guards have no derivatives, so they go into a program after it has been differentiated.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.extend import core

from nmjax.compiler import jaxprs

Store = Callable[[jax.Array], jax.Array]

# These go wrong if one number is rounded in two ways: `x == x`, `x - x` and `x / x` must be exact.
_COMPARING = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "sub", "div"})
# The jaxprs of these are kernels, or combine two scalars, and can hold no guard.
_KERNELS = ("scatter", "reduce", "select_and", "pallas")
_LOOPS = frozenset({"while", "scan"})
LAPACK = frozenset(
    {
        *("cholesky", "lu", "qr", "geqrf", "geqp3", "householder_product", "ormqr", "svd"),
        *("eig", "eigh", "schur", "hessenberg", "tridiagonal"),
        *("triangular_solve", "tridiagonal_solve"),
    }
)
# jaxlib keeps a batch on the calling thread if it takes under 200,000 operations, and no routine
# is reckoned at more than 50 times the cube of its matrix's side.
_CUBES_ON_ONE_THREAD = 4000


def stored_anywhere(array: jax.Array) -> jax.Array:
    """Have an array computed once, under any compiler settings.

    By default JAX 0.10 drops barriers on a CPU before it fuses, but it never fuses into a branch.
    """

    def through_a_branch(array: jax.Array) -> jax.Array:
        return lax.cond(lax.optimization_barrier(jnp.bool_(True)), lambda x: x, lax.neg, array)

    return lax.platform_dependent(array, cpu=through_a_branch, default=lax.optimization_barrier)


def guarded(jaxpr: core.Jaxpr, store: Store = stored_anywhere) -> core.Jaxpr:
    """The same function, with the guards that it needs. `store` must stop XLA from fusing."""

    @functools.cache  # one function may be called many times, and is then compiled once
    def guard(jaxpr: core.Jaxpr, has_stored_inputs: bool) -> core.Jaxpr:
        eqns = []
        for eqn in jaxpr.eqns:
            if not eqn.primitive.name.startswith(_KERNELS):
                is_loop = eqn.primitive.name in _LOOPS
                inner = functools.partial(guard, has_stored_inputs=is_loop)
                eqn = _for_one_trial(jaxprs.with_inner_jaxprs(eqn, inner))
            eqns.append(eqn)
        fragile = _compared_with_themselves(jaxpr, has_stored_inputs)
        if not fragile and all(new is old for new, old in zip(eqns, jaxpr.eqns, strict=True)):
            return jaxpr
        return _with_stores(jaxpr, eqns, fragile, store)

    return guard(jaxprs.expanded(jaxpr), True)


def _compared_with_themselves(jaxpr: core.Jaxpr, has_stored_inputs: bool) -> set[core.Var]:
    """The float arrays whose numbers reach both sides of a comparison, as in `x == x.max()`."""
    sources: dict[core.Var, set[core.Var]] = {}
    if not has_stored_inputs:
        sources = {var: {var} for var in jaxpr.invars if _is_float(var)}
    fragile: set[core.Var] = set()
    for eqn in jaxpr.eqns:
        sides = [sources.get(var, set()) for var in dict.fromkeys(jaxprs.variables(eqn.invars))]
        if eqn.primitive.name in _COMPARING and len(sides) == 2:
            fragile |= sides[0] & sides[1]
        copied = set().union(*sides) if jaxprs.may_copy(eqn) else set()
        computes = not jaxprs.may_copy(eqn) or jaxprs.is_nesting(eqn)
        for var in filter(_is_float, eqn.outvars):
            sources[var] = copied | {var} if computes else copied
    return fragile


def _is_float(var: Any) -> bool:
    return isinstance(var.aval, jax.core.ShapedArray) and jnp.issubdtype(
        var.aval.dtype, jnp.floating
    )


def _with_stores(
    jaxpr: core.Jaxpr, eqns: list[core.JaxprEqn], fragile: set[core.Var], store: Store
) -> core.Jaxpr:
    """Store each fragile array as soon as it is made, and read only that copy afterwards."""
    copies: dict[core.Var, core.Var] = {}
    rewritten = []

    def read(atoms: Any) -> list[Any]:
        return [copies.get(atom, atom) if isinstance(atom, core.Var) else atom for atom in atoms]

    def store_any_of(made: Any) -> None:
        for var in filter(fragile.__contains__, made):
            copies[var] = core.Var(var.aval)
            rewritten.append(jaxprs.equation_of(store, [var], [copies[var]]))

    store_any_of(jaxpr.invars)
    for eqn in eqns:
        rewritten.append(eqn.replace(invars=read(eqn.invars)))
        store_any_of(eqn.outvars)
    return jaxpr.replace(eqns=rewritten, outvars=read(jaxpr.outvars))


def _for_one_trial(eqn: core.JaxprEqn) -> core.JaxprEqn:
    """The operation, in a form that is safe to map."""
    if eqn.primitive.name in LAPACK:
        function = _in_small_batches(eqn)
    elif _uses_rbg(eqn):
        function = sequential_vmap(functools.partial(jaxprs.bind, eqn))
    else:
        return eqn
    return jaxprs.equation_of(function, eqn.invars, eqn.outvars)


def _uses_rbg(eqn: Any) -> bool:
    name = eqn.primitive.name
    keys = (str(atom.aval.dtype) for atom in eqn.invars)
    return name == "rng_bit_generator" or (
        name.startswith("random_") and any("rbg" in key for key in keys)
    )


def _in_small_batches(eqn: Any) -> Callable[..., Any]:
    """A LAPACK call whose batch, its own or any that `vmap` adds, never leaves its thread."""
    call = functools.partial(jaxprs.bind, eqn)
    shapes = [atom.aval.shape for atom in eqn.invars]
    batch = max(shapes, key=len)[:-2]
    side = max(length for shape in shapes for length in (1, *shape[len(batch) :]))
    count, most = math.prod(batch), max(_CUBES_ON_ONE_THREAD // side**3, 1)

    def in_turn(*operands: jax.Array) -> Any:
        rows = [operand.reshape(count, *operand.shape[len(batch) :]) for operand in operands]
        results = lax.map(lambda row: call(*row), rows, batch_size=most if most > 1 else None)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    @custom_vmap
    def safely(*operands: jax.Array) -> Any:
        if count <= most:
            return call(*operands)
        return lax.platform_dependent(*operands, cpu=in_turn, default=call)

    @safely.def_vmap
    def _(size: int, is_mapped: list[bool], *operands: jax.Array) -> Any:
        # JAX's own rule comes first, since it can solve for every lane with one shared matrix.
        mapped = jax.vmap(call, [0 if flag else None for flag in is_mapped])
        closed, shapes = jax.make_jaxpr(mapped, return_shape=True)(*operands)
        results = jax.core.eval_jaxpr(guarded(closed.jaxpr), closed.consts, *operands)
        return jax.tree.unflatten(jax.tree.structure(shapes), results), jax.tree.map(
            lambda _: True, shapes
        )

    return safely
