"""The result of a bootstrap."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.inference import positions_of
from likelier.api.values import ByName, by_name
from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import checked_seed
from likelier.inference.bootstrap import KINDS, Plan, Replicates, bca_ends, bootstrap, can_simulate, percentile_ends
from likelier.inference.options import checked_choice, checked_level, checked_replicates
from likelier.inference.quantities import parse_quantity
from likelier.optimize.verdict import BOUNDARY, STATUSES
from likelier.report import methods
from likelier.report.frames import frame, with_keys
from likelier.report.tables import as_text
from likelier.report.text import warn
from likelier.report.verdicts import PROFILE_INTERVAL

if TYPE_CHECKING:
    import pandas as pd


def run_bootstrap(
    fitted: Fitted,
    units: Ints,
    count: int,
    kind: str | None,
    cluster: str | None,
    search: bool | None,
    seed: int,
    executor: Any,
) -> Bootstrap:
    kind = checked_choice("kind", ("cluster" if cluster else "parametric") if kind is None else kind, KINDS)
    if (kind == "cluster") != (cluster is not None):
        raise ModelError(
            option("kind", "cluster", of="bootstrap")
            + ' and cluster, a column such as "subject", go together. Give both or neither.'
        )
    count, units = checked_replicates(count, len(units)), units[can_simulate(fitted, units)]
    plan = Plan(fitted, units, count, kind, cluster, checked_seed(seed))
    result = Bootstrap(bootstrap(plan, None if search is None else bool(search), executor))
    if np.count_nonzero(result._replicates.status > BOUNDARY) > 0.01 * count * len(units):
        warn(result.notes)
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Estimates from many data sets like the one fitted. For a study, every table has the groups' key columns."""

    _replicates: Replicates

    @property
    def _plan(self) -> Plan:
        return self._replicates.plan

    @property
    def kind(self) -> str:
        return self._plan.kind

    @property
    def n(self) -> int:
        """The number of replicates, of each group if there are several."""
        return self._plan.count

    @property
    def samples(self) -> pd.DataFrame:
        """A row for each replicate. A parameter is infinite where it diverged, and NaN where it has no estimate."""
        import pandas as pd

        fitted, points = self._plan.fitted, self._replicates.points
        table = pd.DataFrame(
            points.reshape(len(points), self._replicates.status.size).T, None, list(fitted.setup.names)
        )
        if not fitted.setup.by:
            return table
        return with_keys(fitted, np.repeat(fitted.setup.groups.fitted[self._plan.units], self.n), table)

    @property
    def status(self) -> pd.Series[Any]:
        """The verdict of each row of `samples`."""
        import pandas as pd

        return pd.Series(pd.Categorical.from_codes(self._replicates.status.ravel(), pd.Index(STATUSES)), name="status")

    @property
    def counts(self) -> Mapping[str, int]:
        """How many replicates had each verdict."""
        numbers = np.bincount(self._replicates.status.ravel(), minlength=len(STATUSES))
        return ByName(zip(STATUSES, numbers.tolist(), strict=True))

    @property
    def notes(self) -> tuple[str, ...]:
        poor = [f"{count:,} {status}" for status, count in list(self.counts.items())[BOUNDARY + 1 :] if count]
        note = (
            f"Of {self._replicates.status.size:,} replicates, {listing(poor)}. A parameter that diverged counts as "
            "infinite. One without an estimate is left out of its interval, whose column used counts the rest."
        )
        return (note,) if poor else ()

    @property
    def se(self) -> Mapping[str, float] | pd.DataFrame:
        """The standard deviations of the replicates: by name, or for a study as a table."""
        fitted, errors = self._plan.fitted, _spread(self._replicates.points)
        if not fitted.setup.by:
            return by_name(fitted.setup.names, errors[:, 0])
        return frame(fitted, self._plan.units, dict(zip(fitted.setup.names, errors, strict=True)))

    def confint(
        self, level: float = 0.95, method: str = "percentile", *, parameters: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Intervals from the percentiles, or with "bca" from percentiles corrected for bias and skew."""
        fitted, units = self._plan.fitted, self._plan.units
        known = fitted.setup.names
        chosen = positions_of(known, parameters)
        names = [known[position] for position in chosen]
        gradients = [np.repeat(np.eye(len(known))[:, [i]], len(units), axis=1) for i in chosen]
        estimates, samples = fitted.point[chosen][:, units], self._replicates.points[chosen]
        return self._table("parameter", names, estimates, samples, gradients, level, method)

    def derive(
        self, expression: str, level: float = 0.95, method: str = "percentile", *, at: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """As `confint`, for an expression of the parameters."""
        quantity = parse_quantity(self._plan.fitted, expression, at)
        point, samples = self._plan.fitted.point[:, self._plan.units], quantity.value(self._replicates.points)
        gradients = [quantity.gradient(point)]
        return self._table(
            "quantity", [expression], quantity.value(point)[None], samples[None], gradients, level, method
        )

    def _table(
        self,
        label: str,
        labels: Sequence[str],
        estimates: Floats,
        samples: Floats,
        gradients: list[Floats],
        level: float,
        method: str,
    ) -> pd.DataFrame:
        level, notes = checked_level(level), self.notes
        if checked_choice("method", method, ("percentile", "bca")) == "bca":
            lower, upper = bca_ends(self._plan, samples, estimates, gradients, level)
            if np.isnan(lower).any():
                notes += ("BCa needs a regular maximum, and is NaN where there is none. Use " + PROFILE_INTERVAL + ".",)
                warn(notes[-1:])
        else:
            lower, upper = percentile_ends(samples, level)
        columns = {"estimate": estimates, "se": _spread(samples), "lower": lower, "upper": upper}
        columns["used"] = (~np.isnan(samples)).sum(axis=-1)
        table = frame(self._plan.fitted, self._plan.units, {name: x.T for name, x in columns.items()}, label, labels)
        table.attrs |= {"notes": notes, "source": methods.bootstrap_source(self._replicates, samples, method == "bca")}
        return table

    def __repr__(self) -> str:
        verdicts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        title = f"{self.kind.capitalize()} bootstrap ({verdicts}), with 95% percentile intervals"
        return as_text(title, self.confint(), self.notes)


def _spread(samples: Floats) -> Floats:
    known = ~np.isnan(samples)
    count = known.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = samples.sum(axis=-1, where=known) / count
        squares = ((samples - mean[..., None]) ** 2).sum(axis=-1, where=known)
        return np.where(
            np.isinf(samples).any(axis=-1), np.inf, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
        )
