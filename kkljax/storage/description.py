"""An object as JSON and a list of arrays. Reading one builds known classes and runs nothing."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import numpy as np

from kkljax.calibrate import network, radial, region, targets
from kkljax.calibrate.observer import Head, StateObserver
from kkljax.identify import affinity, design, experiments, field, terms
from kkljax.observe import (
    banks,
    causal,
    compress,
    features,
    filters,
    lighting,
    observer,
    pca,
    search,
)
from kkljax.rhythm import events, phase, response, steer
from kkljax.signal import Signal

# The names of these classes and of their fields are the format. A change needs a migration.
_CLASSES: list[Any] = [
    *(Signal, banks.Bank, pca.Reduction, search.Comparison, observer.Observer, observer.Spread),
    *(compress.Projection, lighting.Lighting, features.Filters),
    *(causal.ObserverState, filters.FilterState, phase.PhaseState, steer.FeedbackState),
    *(StateObserver, Head, region.Chart, region.Region, targets.Targets, radial.Radial),
    *(network.Network, eqx.nn.MLP, eqx.nn.Linear),
    *(experiments.Experiments, design.Design, affinity.Affinity),
    *(field.Field, field.ControlField, terms.Frame, terms.Factor),
    *(phase.Phase, events.EventPhase, response.PhaseResponse),
    *(steer.Effort, steer.Waveform, steer.Feedback),
]
_BY_NAME = {kind.__name__: kind for kind in _CLASSES}

_ACTIVATIONS = "celu elu gelu identity leaky_relu relu selu sigmoid silu softplus tanh"


@functools.cache
def _functions() -> dict[str, Any]:
    plain = eqx.filter_eval_shape(eqx.nn.MLP, 1, 1, 1, 1, key=jax.random.key(0)).final_activation
    return {name: getattr(jax.nn, name) for name in _ACTIVATIONS.split()} | {"none": plain}


def describe(value: Any, arrays: list[np.ndarray]) -> Any:
    """The JSON of `value`, which refers to what this appends to `arrays`."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        arrays.append(np.asarray(value))
        if arrays[-1].dtype.kind in "biufc":
            return {"jax" if isinstance(value, jax.Array) else "numpy": len(arrays) - 1}
        raise TypeError(f"An array of {value.dtype} cannot be saved. Convert it to float32.")
    if kind in (tuple, list):
        return {kind.__name__: [describe(item, arrays) for item in value]}
    if kind is dict and all(isinstance(key, str) for key in value):
        return {"dict": {key: describe(item, arrays) for key, item in value.items()}}
    if kind in _CLASSES:
        fields = {name: describe(getattr(value, name), arrays) for name in _fields(kind)}
        return {"class": kind.__name__, "fields": fields}
    if kind is terms.Custom:
        raise TypeError(
            "A fit with a basis function of your own cannot be saved, since a file holds no code. "
            "Build the basis from the library's, or save its Experiments and fit them again."
        )
    for name, function in _functions().items() if callable(value) else ():
        if value is function:
            return {"function": name}
    raise TypeError(
        f"A {kind.__name__} cannot be saved. save takes what kkljax has fitted, also in lists and "
        "in dicts by name. A network must be an eqx.nn.MLP with a jax.nn activation."
    )


def build(described: Any, arrays: Any) -> Any:
    """The inverse of `describe`. `arrays(index)` reads an array."""
    match described:
        case None | bool() | int() | float() | str():
            return described
        case {"numpy": int(index)}:
            return arrays(index)
        case {"jax": int(index)}:
            return jax.device_put(arrays(index))
        case {"tuple": list(items)}:
            return tuple(build(item, arrays) for item in items)
        case {"list": list(items)}:
            return [build(item, arrays) for item in items]
        case {"dict": dict(items)}:
            return {key: build(item, arrays) for key, item in items.items()}
        case {"function": str(name)} if name in _functions():
            return _functions()[name]
        case {"class": str(name), "fields": dict(fields)} if name in _BY_NAME:
            kind = _BY_NAME[name]
            if set(fields) == set(_fields(kind)):
                return _instance(kind, {key: build(x, arrays) for key, x in fields.items()})
    raise ValueError("its description names a part that this kkljax does not have")


def _fields(kind: Any) -> list[str]:
    return list(getattr(kind, "_fields", None) or (f.name for f in dataclasses.fields(kind)))


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**fields)
    # As when JAX rebuilds a pytree: a constructor may take other arguments than the fields.
    instance = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
