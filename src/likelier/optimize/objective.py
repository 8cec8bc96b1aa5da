"""What the optimiser needs to know of a function to minimise, and where it keeps what it finds.

An evaluation is a value, a gradient and a Hessian's entries, then the derivatives of the value and of the gradient by
the smoothing. That is the weight of the barrier at the valid region's edges, and the width of rounded kinks. An
objective that can bound the rounding error of its value writes that too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.tracing import Array
from likelier.optimize.curvature import Shape

# Values of the slot `logarithmic` beyond 0 and 1: the parameter cannot be 0; and it is penalised away from 0 too.
ALWAYS, TWO_SIDED = 2.0, 3.0
# A parameter this many times its ordinary size is far out.
FAR = 1e3


def margin(error: Array) -> Array:
    """What a value is charged for its error. Derivatives lose their digits first, so a small one is charged more.

    That of ordinary arithmetic is free, so that equal minima stay equal.
    """
    return np.fmax(error + np.fmin(1e3 * error, 2e-4) - 1e-8, 0.0)


class Layout:
    """Which slots of a workspace hold what, for an objective whose curvature has this shape."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.slots = shape, 0
        self.size = size = len(shape.level)
        self.rows, self.columns, self.diagonal = shape.rows, shape.columns, shape.diagonal

        self.value, self.gradient = 0, slice(1, 1 + size)
        self.hessian = slice(1 + size, 1 + size + len(self.rows))
        self.smoothing_slope = self.hessian.stop
        self.smoothing_gradient = slice(self.smoothing_slope + 1, self.smoothing_slope + 1 + size)

        # The best point so far, and all that is kept of a run.
        self.best = self._block(self.smoothing_gradient.stop)
        self.point = self._block(size)
        self.smoothing, self.exactness, self.error, self.converged, self.running = self._singles(5)
        self.kept = slice(0, self.slots)
        # The objective reads the trial, and writes its evaluation.
        self.trial = self._block(size)
        self.trial_smoothing, self.trial_exactness = self._singles(2)
        self.evaluation = self._block(self.smoothing_gradient.stop)
        self.trial_error = self._block(1).start
        # The step's memory and settings.
        self.damping, self.promised, self.shrinkage, self.rejections = self._singles(4)
        self.least_smoothing, self.least_shrinkage, self.centring, self.scoring_gain = self._singles(4)
        self.tolerance, self.noise, self.penalty = self._singles(3)
        self.lower, self.upper, self.scale, self.origin, self.logarithmic = (self._block(size) for _ in range(5))

    def _block(self, length: int) -> slice:
        self.slots += length
        return slice(self.slots - length, self.slots)

    def _singles(self, count: int) -> range:
        return range(*self._block(count).indices(self.slots))


@cache
def layout(size: int) -> Layout:
    return Layout(Shape(size))


@dataclass(frozen=True)
class Runs:
    """One column of `slots` per lane. Vectors come as (parameters, lanes)."""

    at: Layout
    slots: Floats
    units: Ints

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, lanes: Ints | Flags | slice) -> Runs:
        return Runs(self.at, self.slots[:, lanes], self.units[lanes])

    @property
    def point(self) -> Floats:
        return self.slots[self.at.point]

    @property
    def value(self) -> Floats:
        """The objective without its relaxation. Infinite where no valid point was reached."""
        return self.smoothed_value - self.smoothing * self.slots[self.at.smoothing_slope, :]

    @property
    def smoothed_value(self) -> Floats:
        """The objective as it was minimised."""
        return self.slots[self.at.value, :]

    @property
    def error(self) -> Floats:
        """How far rounding may have moved the value here, if the objective knows."""
        return self.slots[self.at.error, :]

    @property
    def worst(self) -> Floats:
        """The value by which runs are compared, so that rounding wins nothing."""
        return np.asarray(self.value + margin(self.error))

    @property
    def gradient(self) -> Floats:
        return self.slots[self.at.gradient]

    @property
    def smoothing_gradient(self) -> Floats:
        return self.slots[self.at.smoothing_gradient]

    @property
    def curvature(self) -> Floats:
        """The Hessian's diagonal."""
        return self.slots[self.at.hessian.start + self.at.diagonal]

    @property
    def hessian(self) -> Floats:
        """(lanes, shared, shared): among the shared parameters, which in a dense shape are all."""
        shape = self.at.shape
        return self.slots[self.at.hessian][shape.position(shape.shared[:, None], shape.shared)].transpose(2, 0, 1)

    @property
    def smoothing(self) -> Floats:
        return self.slots[self.at.smoothing, :]

    @property
    def converged(self) -> Flags:
        return self.slots[self.at.converged, :].astype(np.bool_)

    def changed(self, slots: slice | int, values: Floats | Flags | float) -> Runs:
        other = Runs(self.at, self.slots.copy(), self.units)
        other.slots[slots] = values
        return other

    def replaced(self, lanes: Ints | Flags, others: Runs) -> Runs:
        slots = self.slots.copy()
        slots[:, lanes] = others.slots
        return Runs(self.at, slots, self.units)

    def best_of(self, width: int, rank: Floats | None = None) -> Runs:
        """The best of each `width` lanes in a row."""
        table = (self.worst if rank is None else rank).reshape(-1, width)
        return self[table.argmin(axis=1) + width * np.arange(len(table))]


def side_by_side(parts: Sequence[Runs], count: int) -> Runs:
    """Join runs of the same `count` units, each with its units' lanes in a row, into one that is ordered likewise."""
    rows = len(parts[0].slots)
    slots = np.concatenate([part.slots.reshape(rows, count, -1) for part in parts], axis=2)
    units = np.concatenate([part.units.reshape(count, -1) for part in parts], axis=1)
    return Runs(parts[0].at, slots.reshape(rows, -1), units.ravel())


def one_after_another(parts: Sequence[Runs]) -> Runs:
    if len(parts) == 1:
        return parts[0]
    return Runs(parts[0].at, np.hstack([part.slots for part in parts]), np.hstack([part.units for part in parts]))


class Places(NamedTuple):
    """Values that a location may lie among. Unit u has `length[u]` of them from `first[u]` on, sorted."""

    values: Floats
    first: Ints
    length: Ints

    def of_units(self, units: Ints) -> Places:
        return Places(self.values, self.first[units], self.length[units])

    def of_unit(self, unit: int) -> Floats:
        return self.values[self.first[unit] :][: self.length[unit]]

    def above(self, units: Ints, x: Floats) -> Floats:
        """Each unit's least value that exceeds x, or infinity."""
        last = self.first[units] + self.length[units] - 1
        low, high = self.first[units], last
        for _ in range(int(self.length.max()).bit_length()):
            is_past = self.values[middle := (low + high) // 2] > x
            low, high = np.where(is_past, low, np.minimum(middle + 1, last)), np.where(is_past, middle, high)
        return np.where(self.values[high] > x, self.values[high], np.inf)

    def quantile(self, units: Ints, share: Floats | Ints | float) -> Floats:
        first, last = self.first[units], self.length[units] - 1
        below, rest = np.divmod(share * last, 1)
        low, high = (self.values[first + np.minimum(x, last).astype(np.int64)] for x in (below, below + 1))
        return np.asarray(low * (1 - rest) + high * rest)


@dataclass(frozen=True)
class Space:
    """Hints about the parameters. They steer the search, and never restrict it.

    A unit's come from its own rows, so that it is fitted as it would be alone. These are (parameters, units):

    scale       A typical size, or for a location the spread around `origin`.
    decades     How many powers of ten, either way, a plausible size may lie from `scale`.
    grain       For an sd, the step to which its responses are rounded, or 0.

    The others have an entry for each parameter:

    places      For a location.
    positive    A scale or shape, which cannot be 0.
    linear      The curve is a straight function of all of these together.
    factor      Multiplies a nonlinear term, so that its log may move in step with that term's parameters.
    divisor     Stands only in denominators, so that 0 is its infinity.
    rough       Enters a test, where the objective may jump.
    steepness   The power of a common factor that makes the model's links steeper, and changes nothing else.
    chains      Runs of parameters that must rise in this order.

    If the model `has_lapse`, a link may become a step and yet leave every response possible.
    """

    scale: Floats
    origin: Floats
    decades: Floats
    grain: Floats
    places: Mapping[int, Places]
    positive: Flags
    linear: Flags
    factor: Flags
    divisor: Flags
    rough: Flags
    steepness: Floats
    chains: Sequence[Sequence[int]] = ()
    has_lapse: bool = False

    @staticmethod
    def alike(scale: Floats, units: int) -> Space:
        """Where nothing is known but these sizes."""
        zero, none = np.zeros((len(scale), units)), np.zeros(len(scale), bool)
        return Space(zero + scale[:, None], zero, zero + 0.5, zero, {}, none, none, none, none, none, 0.0 * none)

    @property
    def location(self) -> Flags:
        flags = np.zeros(len(self.scale), bool)
        flags[list(self.places)] = True
        return flags

    def of_units(self, units: Ints) -> Space:
        arrays = {name: getattr(self, name)[:, units] for name in ("scale", "origin", "decades", "grain")}
        some = {id(places): places for places in self.places.values()}
        some = {key: places.of_units(units) for key, places in some.items()}
        return replace(self, **arrays, places={index: some[id(places)] for index, places in self.places.items()})

    def of_parameters(self, parameters: Ints) -> Space:
        """They may repeat."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        arrays: dict[str, Any] = {name: x[parameters] for name, x in values.items() if isinstance(x, np.ndarray)}
        places = {index: self.places[old] for index, old in enumerate(parameters.tolist()) if old in self.places}
        return replace(self, **arrays, places=places, chains=())

    def reach_at(self, points: Floats, units: Ints) -> Floats:
        """For each entry of (parameters, lanes), a change that would be a large one."""
        return np.maximum(np.abs(points - self.origin.take(units, 1)), self.scale.take(units, 1))

    def reach(self, runs: Runs) -> Floats:
        return self.reach_at(runs.point, runs.units)

    def remoteness(self, runs: Runs) -> Floats:
        """The reach, in ordinary sizes."""
        return np.asarray(self.reach(runs) / self.scale.take(runs.units, 1))

    def is_far(self, runs: Runs) -> Flags:
        """Whether each parameter of each run is so far out that it may be on its way to infinity."""
        return self.reach(runs) > FAR * self.scale.take(runs.units, 1)


class Proposal(NamedTuple):
    """Candidates from a scan. `values`, (parameters, units, candidates), is NaN where a parameter is left as it is.

    A candidate that is NaN throughout is none. Each has several `tries`, in which its `partners` are drawn anew.
    `partly` marks the units whose range was too wide to be covered.
    """

    values: Floats
    partners: Sequence[int]
    tries: int
    partly: Flags | bool = False


Scan: TypeAlias = Callable[[Floats, Ints, int], Proposal]


class Scanner(Protocol):
    """Reads from some units' rows where to look for parameters with many narrow minima. `lanes` number those units.

    scans    Each takes the best points so far, their lanes, and the candidates that can be afforded.
    scanned  The parameters that the scans set.
    phases   Those that are added to an angle.
    limited  By unit, whether the sampling limits a frequency.

    If it `is_separable`, no two waves multiply each other, so that scans of one at a time can vouch for the result.
    """

    is_separable: bool
    scans: list[Scan]
    scanned: Flags
    phases: Flags
    limited: Flags

    def aliases(self, points: Floats, lanes: Ints) -> Floats:
        """How many frequencies lie beyond their limits. One that is ruled out counts as very many."""


class Objective(ABC):
    """One function per unit (a participant, a resample), in units of minus the log-likelihood. NaN means invalid.

    lower, upper  Bounds, (parameters, units).
    noise         The rounding error of the value, per unit, beyond what its size and curvature imply.
    cost          Roughly the nanoseconds that one lane's evaluation takes.
    budget        The share of a full search's time that each unit may have.
    has_edges     Smoothing adds a barrier.
    has_kinks     Smoothing rounds kinks.
    has_scoring   Exactness 0 gives a positive semidefinite stand-in for the Hessian, such as Gauss–Newton's.
    scoring_gain  The exact Hessian takes over once a step with that promises less than this.
    is_bounded    The value cannot fall without limit.
    has_spikes    It can do so beside a regular minimum, which is then the one wanted.
    has_one_minimum  It is known to have no local minimum but the global one.
    counts_twins  Minima of the same value are distinct if they lie apart, as a posterior's modes are.
    """

    space: Space
    lower: Floats
    upper: Floats
    noise: Floats
    cost: float
    budget, scoring_gain = 1.0, 0.02
    has_edges = has_kinks = has_scoring = is_bounded = has_spikes = has_one_minimum = counts_twins = False

    @property
    def size(self) -> int:
        return len(self.lower)

    @property
    def units(self) -> int:
        return int(self.lower.shape[1])

    @property
    def layout(self) -> Layout:
        return layout(self.size)

    @property
    def is_smoothed(self) -> bool:
        return self.has_edges or self.has_kinks

    @property
    def slots(self) -> int:
        """How many slots `evaluate` needs, if more than the layout's."""
        return 0

    @abstractmethod
    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        """Write each lane's evaluation at its trial point, as the layout says."""

    def evaluate_adding(
        self, workspace: Workspace, units: Ints, term: Callable[[int, Sequence[float]], float]
    ) -> Flags:
        """As `evaluate`, for a caller that adds `term` of a lane and a point. Returns the lanes that already have it.

        An objective that follows its edges by trial must see the sum, which alone says whether to stay on one.
        """
        self.evaluate(workspace, units)
        return np.zeros(len(units), bool)

    def take_traits(self, other: Objective) -> None:
        traits = (
            "has_edges",
            "has_kinks",
            "has_scoring",
            "scoring_gain",
            "is_bounded",
            "has_spikes",
            "has_one_minimum",
            "counts_twins",
        )
        for trait in traits:
            setattr(self, trait, getattr(other, trait))

    def coupling(self, parameters: Ints) -> Objective:
        """The same, in a shape that has room for curvature between any two of these."""
        return self

    def stages(self, workspace: Workspace, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        """Routines that `evaluate` this workspace, if the optimiser's step can run in one loop with them."""
        return None

    def without_barrier(self) -> Objective:
        """The same without its barrier, which is quicker while no edge is near."""
        return self

    def with_sharp_kinks(self) -> Objective:
        """The same with its barrier but sharp kinks."""
        return self

    def up_to(self, order: int) -> Objective:
        """The same at smoothing 0, but free to leave the derivatives beyond this order at 0."""
        return self

    def given(self, fixed: Flags, values: Floats, units: Ints) -> Objective | None:
        """In the other parameters alone, with a unit for each column of the `fixed` ones' values, if quicker."""
        return None

    def subsampled(self, level: int) -> Objective | None:
        """A cheap subsample to search on, closer at each level, or None once it would not be much cheaper."""
        return None

    def scanner(self, units: Ints, bounds: Floats, start: Floats | None) -> Scanner | None:
        """For these units within these bounds, (2, parameters, units), if there is anything to scan."""
        return None

    def violation(self) -> Objective | None:
        """An objective that is least well inside the valid region, and defined outside it."""
        return None


class Wrapper(Objective):
    """Unit i is `inner_units[i]` of another objective, with something changed."""

    def __init__(self, inner: Objective, units: Ints) -> None:
        self.inner, self.inner_units = inner, units
        self.space, self.cost, self.noise = inner.space.of_units(units), inner.cost, inner.noise[units]
        self.lower, self.upper = inner.lower[:, units], inner.upper[:, units]
        self.take_traits(inner)

    @property
    def layout(self) -> Layout:
        return self.inner.layout

    @property
    def slots(self) -> int:
        return self.inner.slots

    def scanner(self, units: Ints, bounds: Floats, start: Floats | None) -> Scanner | None:
        return self.inner.scanner(self.inner_units[units], bounds, start)
