"""The numbers that a user gives a fit: values by name, and a seed."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError, listing, named
from likelier.language.structure import Variable
from likelier.tables.spelling import number_label

_OWN_STREAMS = int.from_bytes(b"like")


def checked_seed(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(named("seed") + f" is {seed!r}. Use a whole number, 0 or more.")
    return int(seed)


def generator(seed: int, *stream: int) -> np.random.Generator:
    """Random numbers for a user's seed. Each `stream` has its own."""
    # Apart from default_rng(seed), with which the user may have drawn the very predictors that responses are drawn for.
    return np.random.default_rng(np.random.SeedSequence(checked_seed(seed), spawn_key=(_OWN_STREAMS, *stream)))


def parameter_names(params: Mapping[str, float]) -> frozenset[str]:
    """What the user's labels say are parameters, which must be known before a model can be bound."""
    if not hasattr(params, "keys"):
        raise ModelError('params maps parameters to numbers, such as {"a": 0.5}.')
    return frozenset(re.sub(r"(?s)\[.*", "", str(label)) for label in params.keys())  # noqa: SIM118 (it may be a Series)


def point_of(
    variables: Sequence[Variable], values: Mapping[str, float], option: str = "params", whole: bool = True
) -> Floats:
    """The values in the parameters' order, NaN where none is given. A value for `w2` serves for each `w2[…]`."""
    labels = [one.label for one in variables]
    if not hasattr(values, "keys"):
        raise ModelError(named(option) + f' maps parameters to numbers, such as {{"{(*labels, "a")[0]}": 0.5}}.')
    given = {key: values[key] for key in values.keys()}  # noqa: SIM118 (a Series iterates over its values)
    known = {*labels, *(one.name for one in variables)}
    if unknown := [key for key in given if key not in known]:
        raise ModelError(
            named(option) + f" names {listing(unknown)}, but the model's parameters are {listing(labels)}."
        )
    for key, value in given.items():
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ModelError(named(option) + f" gives {key} the value {value!r}, which is not a finite number.")
    point = np.array([given.get(one.label, given.get(one.name, np.nan)) for one in variables], float)
    if whole and (missing := [label for label, value in zip(labels, point, strict=True) if np.isnan(value)]):
        raise ModelError(named(option) + f" gives no value for {listing(missing)}.")
    return point


def checked_start(
    variables: Sequence[Variable], values: Mapping[str, float], whole: bool, option: str = "start"
) -> Floats:
    """As `point_of`, for values that must lie within the bounds."""
    point = point_of(variables, values, option, whole)
    for one, value in zip(variables, point, strict=True):
        if value < one.support[0] or value > one.support[1]:
            ends = ", ".join(map(number_label, one.support))
            raise ModelError(
                named(option) + f" gives {one.label} = {number_label(value)}, which is outside its bounds, [{ends}]."
            )
    return point
