"""Split a traced function into the work that all draws share and the work of each one."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from kkljax.batching.bits import to_bits

# Each trace meets the same jaxprs of jitted functions again.
_FINGERPRINTS: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(eq=False)
class Slot:
    """A value of the program. Only a constant has one before the program runs."""

    varies: bool
    value: Any = None


class Step(NamedTuple):
    equation: Any
    inputs: list[Slot]
    outputs: list[Slot]


@dataclasses.dataclass
class Stage:
    """A function from a list of arrays to a list of arrays."""

    inputs: list[Slot]
    steps: list[Step]
    outputs: list[Slot]

    def __call__(self, *arrays: Any) -> list[Any]:
        values = dict(zip(self.inputs, arrays, strict=True))
        for equation, inputs, outputs in self.steps:
            primitive, arguments = equation.primitive, [values.get(x, x.value) for x in inputs]
            with equation.ctx.manager:
                result = primitive.bind(*arguments, **primitive.get_bind_params(equation.params))
            values |= zip(outputs, result if primitive.multiple_results else [result], strict=True)
        return [values.get(x, x.value) for x in self.outputs]

    @functools.cached_property
    def largest(self) -> int:
        """The bytes of the largest array that it makes."""
        return _largest([step.equation for step in self.steps])


def split(program: Any) -> tuple[Stage, Stage]:
    """The stages `shared(*consts)` and `each(*shared_results, *draw)` of a closed jaxpr."""
    consts = [Slot(False) for _ in program.consts]
    draw = [Slot(True) for _ in program.jaxpr.invars]
    steps: list[Step] = []
    outputs = _unfold(program.jaxpr, consts + draw, steps)

    # A broadcast costs nothing where it is used, and may be huge if it is stored.
    free = core.primitives.broadcast_in_dim_p, core.primitives.iota_p
    each, needed = _needed(
        [s for s in steps if _varies(s) or s.equation.primitive in free], outputs
    )
    made = {slot for step in each for slot in step.outputs}.union(draw)
    handed = [slot for slot in needed if slot not in made and slot.value is None]
    shared, _ = _needed([step for step in steps if not _varies(step)], handed)
    return Stage(consts, shared, handed), Stage(handed + draw, each, outputs)


def _unfold(jaxpr: Any, inputs: list[Slot], steps: list[Step]) -> list[Slot]:
    """Append the equations to `steps`, opening the jitted calls that depend on the draw."""
    slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[Slot]:
        return [Slot(False, x.val) if isinstance(x, core.Literal) else slots[x] for x in atoms]

    for equation in jaxpr.eqns:
        step = Step(equation, read(equation.invars), [])
        varies = _varies(step)
        if varies and equation.primitive is core.primitives.jit_p:
            inner = equation.params["jaxpr"]
            consts = [Slot(False, value) for value in inner.consts]
            outputs = _unfold(inner.jaxpr, consts + step.inputs, steps)
        else:
            outputs = [Slot(varies) for _ in equation.outvars]
            steps.append(step._replace(outputs=outputs))
        slots |= zip(equation.outvars, outputs, strict=True)
    return read(jaxpr.outvars)


def _varies(step: Step) -> bool:
    return bool(step.equation.effects) or any(slot.varies for slot in step.inputs)


def _needed(steps: list[Step], outputs: list[Slot]) -> tuple[list[Step], list[Slot]]:
    """The steps that lead to `outputs` or have effects, and all the slots that they read."""
    kept, read = [], dict.fromkeys(outputs)
    for step in reversed(steps):
        if step.equation.effects or any(slot in read for slot in step.outputs):
            kept.append(step)
            read |= dict.fromkeys(step.inputs)
    return kept[::-1], list(read)


def _largest(equations: Sequence[Any]) -> int:
    made = [x.aval for equation in equations for x in equation.outvars]
    inner = [j for equation in equations for j in core.jaxprs_in_params(equation.params)]
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in made if hasattr(x, "shape")]
    return max([1, *sizes, *(_largest(jaxpr.eqns) for jaxpr in inner)])


def fingerprint(jaxpr: Any) -> Hashable:
    """Equal for two jaxprs that compute the same from their constants and arguments."""
    if jaxpr in _FINGERPRINTS:
        return _FINGERPRINTS[jaxpr]
    numbers: dict[Any, int] = {}

    def atom(x: Any) -> Hashable:
        if isinstance(x, core.Literal):
            return x.aval, np.asarray(x.val).tobytes()
        return x.aval, numbers.setdefault(x, len(numbers))

    def setting(value: Any) -> Hashable:
        if isinstance(value, list) or type(value) is tuple or hasattr(value, "_fields"):
            return type(value), *map(setting, value)
        if not isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            return value
        # An inner function's constants are compiled in. Large ones take too long to compare.
        consts = [to_bits(x) for x in getattr(value, "consts", ())]
        if sum(map(np.size, consts)) > 2**20:
            return value
        contents = (np.asarray(x).tobytes() for x in consts)
        return fingerprint(getattr(value, "jaxpr", value)), *contents

    def settings(equation: Any) -> Hashable:
        # The rules for derivatives are new objects in each trace, and do not change a value.
        rules = equation.primitive.name.startswith(("custom_jvp", "custom_vjp", "custom_vmap"))
        return tuple(
            (name, setting(value))
            for name, value in equation.params.items()
            if not rules or isinstance(value, core.ClosedJaxpr | core.Jaxpr)
        )

    inputs = tuple(map(atom, jaxpr.constvars)), tuple(map(atom, jaxpr.invars))
    body = tuple(
        (e.primitive, settings(e), *map(atom, e.invars), *map(atom, e.outvars)) for e in jaxpr.eqns
    )
    whole = inputs, body, tuple(map(atom, jaxpr.outvars))
    return _FINGERPRINTS.setdefault(jaxpr, frozenset([whole]))  # which remembers its hash
