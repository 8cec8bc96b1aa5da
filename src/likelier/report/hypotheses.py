"""The tables, notes and sentences of tests of terms, of marginal means and their pairs, and of tests across groups."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError, listing, named
from likelier.fitting.fitted import Fitted
from likelier.inference import across
from likelier.inference.calibration import Aim
from likelier.inference.defaults import by_t
from likelier.inference.linear import linear_model
from likelier.inference.means import MOST_WEIGHTS, Margins, margins
from likelier.inference.multiplicity import ADJUSTMENTS, adjusted, level_of_each
from likelier.inference.nulls import Tests
from likelier.inference.options import checked_choice, checked_level
from likelier.inference.profile import Intervals
from likelier.inference.quantities import Contrasts, Quantity, parse_quantity
from likelier.inference.references import Basis
from likelier.inference.terms import contrast_tests, term_tests, terms_of
from likelier.language.keys import label
from likelier.model.expressions import texts_of
from likelier.report.frames import frame
from likelier.report.inference import PRIORS_AS_DATA, aim_of, calibration_notes, interval_table, intervals_of, p_of
from likelier.report.methods import ADJUSTED
from likelier.report.tables import Finding

if TYPE_CHECKING:
    import pandas as pd

ITEM = "the number of an item"
_SOURCES = {
    Basis.CHI2: "the χ² distribution of the likelihood ratio",
    Basis.F: "the F distribution",
    Basis.EXACT: "χ² on the residual degrees of freedom",
    Basis.SATTERTHWAITE: "the F distribution on Satterthwaite's degrees of freedom",
    Basis.ADJUSTED: f"the F distribution on {ADJUSTED}",
    Basis.REML: "the ratio of REML likelihoods",
    Basis.SIEGMUND: "Siegmund's approximation for a change point",
    Basis.BONFERRONI: "the likelihood ratio, with Bonferroni's bound for the places that were searched",
    Basis.SEPARATION: "the chance of separated responses (mid-p)",
    Basis.BARTLETT: "the likelihood ratio with Bartlett's correction, which was simulated",
    Basis.BOOTSTRAP: "a parametric bootstrap of the likelihood ratio",
    Basis.MIXTURE: "an equal mixture of two χ² distributions",
}
_ACROSS = {
    "t": "Student's t test",
    "welch": "Welch's t test",
    "signed rank": "Wilcoxon's signed-rank test",
    "rank sum": "Wilcoxon's rank-sum test",
}


def tests(fitted: Fitted, method: str = "auto", count: int | None = None, seed: int = 0) -> Finding:
    fitted.refuse_priors(PRIORS_AS_DATA)
    is_textbook = checked_choice("method", method, ("auto", "chi2")) == "chi2"
    aim, terms = aim_of(0.95, "profile" if is_textbook else "auto", count, seed), terms_of(fitted)
    if not terms:
        raise ModelError("The model has no parameter to test.")
    if is_textbook and fitted.setup.method == "reml":
        raise ModelError("REML's criterion cannot test coefficients. Leave " + named("method") + " out, or fit by ML.")
    found, is_formula = term_tests(fitted, terms, aim), terms[0].name not in fitted.setup.names
    table, notes = _tests_table(fitted, found, {"term": [term.name for term in terms]})
    if np.isnan(found.p).any():
        notes.append("p is blank where 0 is no possible value, as for a scale, or the data say nothing of the term.")
    subject = "Each term was tested without the interactions that contain it (type II)"
    subject = subject if is_formula else "Each parameter was tested against 0"
    table.attrs = {"notes": tuple(notes)}
    title = "Type II tests" if is_formula else "Tests against 0"
    return Finding("tests", title, table, tuple(notes), f"{subject}, with p from {_source(found)}.")


def _source(found: Tests) -> str:
    return listing((_SOURCES[Basis(x)] for x in np.unique(found.cutoff[0, ~np.isnan(found.p)])), "or") or "nothing"


def _tests_table(fitted: Fitted, found: Tests, labels: Mapping[str, list[Any]]) -> tuple[pd.DataFrame, list[str]]:
    words = np.where(np.isnan(found.p), "", np.array([basis.word for basis in Basis], object)[found.cutoff[0]])
    columns = {"statistic": found.statistic, "df": found.df, "den_df": found.den_df, "p": found.p, "method": words}
    table = frame(fitted, np.arange(fitted.density.units), columns, ITEM, range(len(found.p) // fitted.density.units))
    return labelled(fitted, table, labels), [*calibration_notes(fitted, found.cutoff)]


def labelled(fitted: Fitted, table: pd.DataFrame, labels: Mapping[str, list[Any]]) -> pd.DataFrame:
    """With these columns in place of the items' numbers: as the index, or in a study after the keys."""
    import pandas as pd

    cells, attrs = pd.DataFrame({name: [*map(_plain, x)] for name, x in labels.items()}), table.attrs
    if not fitted.setup.by:
        table.index = pd.MultiIndex.from_frame(cells) if len(labels) > 1 else pd.Index(cells.iloc[:, 0])
        return table
    keys, cells = len(fitted.setup.by), cells.take(table[ITEM].to_numpy(np.int64)).reset_index(drop=True)
    table = pd.concat([table.iloc[:, :keys], cells, table.iloc[:, keys + 1 :]], axis=1)
    table.attrs = attrs
    return table


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True, eq=False)
class MarginalMeans:
    """A fit's marginal means, with how their intervals are to be found."""

    fitted: Fitted
    margins: Margins
    aim: Aim
    method: str

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        factors: str | Sequence[str],
        by: str | Sequence[str] | None = None,
        of: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        method: str = "auto",
        count: int | None = None,
        seed: int = 0,
    ) -> Self:
        aim = aim_of(level, checked_choice("method", method, ("auto", "profile", "wald")), count, seed)
        if at is not None and not isinstance(at, Mapping):
            raise ModelError(named("at") + f' is {at!r}. It maps columns to values, such as {{"age": [20, 60]}}.')
        compared, within = texts_of("factors", factors), texts_of("by", by)
        if len(compared) == 1 and compared[0] not in fitted.setup.table.names:
            compared, more = (
                [x.strip() for x in re.split(r"[:*+,]", part) if x.strip()] for part in compared[0].partition("|")[::2]
            )
            within += more
        return cls(fitted, margins(fitted, compared, within, of, at or {}), aim, method)

    @property
    def _subject(self) -> str:
        names = [*self.margins.levels]
        within = f" within {listing(rest)}" if (rest := names[self.margins.compared :]) else ""
        return listing(names[: self.margins.compared]) + within

    def _intervals(self, units: Ints, quantity: Quantity, levels: Floats) -> Intervals:
        """Each item at its own level."""
        found, each = list[Intervals](), np.unique(levels) if len(levels) else [self.aim.level]
        for level in each:
            fitted, own, aim = (
                found[-1].fitted if found else self.fitted,
                levels == level,
                self.aim._replace(level=level),
            )
            found.append(intervals_of(fitted, units[own], quantity.of_items(own), aim, self.method))
        found = [x._replace(by_t=np.broadcast_to(x.by_t, x.estimate.shape)) for x in found]
        order = np.argsort(np.argsort(levels, kind="stable"))
        return Intervals._make(
            np.concatenate(x, axis=-1)[..., order] if isinstance(x[0], np.ndarray) else x[-1]
            for x in zip(*found, strict=True)
        )

    def _table(self, contrasts: Contrasts, known: Flags, levels: Floats | float, has_p: bool) -> pd.DataFrame:
        """The items are each unit's contrasts. Those that are `known` get intervals at their `levels`."""
        fitted, count, aim = self.fitted, len(contrasts.offsets), self.aim._replace(level=float(np.max(levels)))
        if not contrasts.weights.any():
            raise ModelError(f"The model makes the means of {self._subject} equal.")
        units = np.arange(fitted.density.units).repeat(count)[known]
        quantity = contrasts.as_quantity(fitted.setup.names, fitted.density.units).of_items(known)
        found = self._intervals(units, quantity, np.broadcast_to(levels, known.shape)[known])
        p = _padded(p_of(found, units, quantity, aim), known) if has_p else None
        own, values, errors, df, _ = by_t(linear_model(fitted) if self.method == "auto" else None, units, quantity)
        found.estimate[own], found.error[own] = values, errors
        found = Intervals._make(_padded(x, known) if isinstance(x, np.ndarray) else x for x in found)
        table = interval_table(fitted, found, aim, ITEM, range(count), p)
        if own.any():
            df = _by_row(fitted, _padded(_padded(df, own), known))
            table = table.drop(columns=["lower_end", "upper_end"] if own.all() else [])
            table.insert(list(table).index("se") + 1, "df", df)
            table["method"] = table["method"].mask((table["method"] == "profile") & ~np.isnan(df), "t")
        if not known.all():
            for name in table.columns[len(fitted.setup.by) + bool(fitted.setup.by) :]:
                table[name] = table[name].mask(_by_row(fitted, known.astype(float)) == 0)
            table.attrs["notes"] += ("A blank row would need a cell that has no data, or its fit has no maximum.",)
        return table

    def means(self) -> Finding:
        _, _, means, of, link, averaged, at = self.margins
        known = means.are_estimable(self.fitted).ravel()
        table = labelled(self.fitted, self._table(means, known, self.aim.level, False), self.margins.cells)
        if link is not None:
            for column, name in {"estimate": "response", "lower": "response_lower", "upper": "response_upper"}.items():
                table[name] = link.evaluate(table[column].to_numpy())
        how = [f"averaged evenly over {listing(averaged)}"] * bool(averaged)
        values = (f"{name} = {x}" if isinstance(x, str) else f"{name} = {x:.4g}" for name, x in at.items())
        how += [f"at {listing(values)}"] * bool(at)
        how += ["with the random effects at their means"] * self.fitted.density.has_effects
        described = f"of {of}" + "".join(f", {x}" for x in how)
        notes = (
            f"The means are {described}.",
            *[f"The column response is {link.name}(estimate)." for link in [link] if link],
            *table.attrs["notes"],
        )
        table.attrs["notes"] = notes
        sentence = (
            f"Marginal means for {self._subject} were {described}; their intervals came from {table.attrs['source']}."
        )
        return Finding("means", f"Marginal means, with {100 * self.aim.level:g}% intervals", table, notes, sentence)

    def _families(self) -> tuple[Ints, dict[str, list[Any]]]:
        """The first mean of each, and the values that tell them apart."""
        width, cells = self.margins.width, self.margins.cells
        if width < 2:
            raise ModelError(f"{self._subject} has one level, so there is nothing to compare.")
        within = {name: cells[name][::width] for name in [*self.margins.levels][self.margins.compared :]}
        return np.arange(0, len(self.margins.means.offsets), width), within

    def _differences(self) -> tuple[Contrasts, dict[str, list[Any]], Ints, Ints]:
        """Of each pair of means: with the columns that name them, and the places of its two means in a family."""
        (begins, within), margins, width = self._families(), self.margins, self.margins.width
        if (count := width * (width - 1) // 2) * len(begins) * self.fitted.point.size > MOST_WEIGHTS:
            raise ModelError(
                f"{count * len(begins):,} pairs are too many. Choose some levels with " + named("at") + "."
            )
        first, second = np.transpose([*combinations(range(width), 2)])
        contrasts = margins.means.between(*((begins[:, None] + x).ravel() for x in (first, second)))
        cells = zip(*(margins.cells[name] for name in [*margins.levels][: margins.compared]), strict=True)
        names = [" ".join(map(label, cell)) for cell in cells]
        labels = {name: [x for x in values for _ in range(count)] for name, values in within.items()}
        labels["contrast"] = [f"{names[i]} - {names[j]}" for i, j in zip(first, second, strict=True)] * len(begins)
        return contrasts, labels, first, second

    def pairs(self, adjust: str = "holm") -> Finding:
        adjust, width, fitted = checked_choice("adjust", adjust, [*ADJUSTMENTS]), self.margins.width, self.fitted
        (contrasts, labels, first, second), count = self._differences(), width * (width - 1) // 2
        df = np.inf
        if adjust == "tukey" and (model := linear_model(fitted)) and self.method == "auto":
            df = float(np.nanmedian(model.errors(contrasts.weights, np.zeros(len(contrasts.offsets), np.int64)).df))
        known = contrasts.are_estimable(fitted)
        # A family has the pairs that the data can tell apart, and the means in those.
        counted = (known & contrasts.weights.any(axis=0)).reshape(-1, count)
        members = np.transpose([counted[:, (first == i) | (second == i)].any(axis=1) for i in range(width)])
        pairs, means = np.maximum(counted.sum(axis=1), 1), np.maximum(members.sum(axis=1), 2)
        sizes = [*zip(pairs.tolist(), means.tolist(), strict=True)]
        levels = {size: level_of_each(self.aim.level, adjust, *size, df) for size in set(sizes)}
        table = self._table(contrasts, known.ravel(), np.repeat([levels[x] for x in sizes], count), True)
        each = table["df"].to_numpy().reshape(-1, count) if "df" in table else np.inf
        is_counted, p = _by_row(fitted, counted.astype(float)) == 1, table["p"].to_numpy()
        # A pair whose test has failed still counts, as it does for the intervals.
        family = np.where(is_counted, np.nan_to_num(p, nan=1.0), np.nan).reshape(-1, count)
        family = adjusted(family, adjust, np.fmax(_by_row(fitted, 1.0 * means), 2).astype(np.int64)[:, None], each)
        table["p"] = np.where(is_counted & ~np.isnan(p), family.ravel(), p)
        table, notes, how = labelled(fitted, table, labels), table.attrs["notes"], "with no adjustment"
        if adjust != "none" and pairs.max() > 1:
            most = "up to " * bool(np.ptp(pairs)) + f"{pairs.max():,}"
            how = f"with p adjusted for {most} comparisons by {ADJUSTMENTS[adjust]}"
            of_intervals = ADJUSTMENTS["tukey" if adjust == "tukey" else "bonferroni"]
            note = f"p is adjusted for {most} pairs by {ADJUSTMENTS[adjust]}, and the intervals by {of_intervals}."
            if fitted.has_priors:
                how = f"with intervals adjusted for {most} comparisons by {of_intervals}"
                note = f"The intervals are adjusted for {most} pairs by {of_intervals}."
            notes = (note, *notes)
        table.attrs["notes"] = notes
        return Finding(
            "pairs",
            "Differences of the means",
            table,
            notes,
            f"Levels of {self._subject} were compared in pairs, {how}.",
        )

    def tests(self) -> Finding:
        self.fitted.refuse_priors(PRIORS_AS_DATA)
        (begins, within), width = self._families(), self.margins.width
        families = [self.margins.means.between(np.arange(x + 1, x + width), np.full(width - 1, x)) for x in begins]
        found = contrast_tests(self.fitted, families, self.aim)
        table, notes = _tests_table(self.fitted, found, within or {"term": [self._subject]})
        table.attrs = {"notes": tuple(notes)}
        sentence = f"The effect of {self._subject} was tested on its means, with p from {_source(found)}."
        return Finding("simple_effects", f"The effect of {self._subject}", table, tuple(notes), sentence)


def _padded(values: Any, known: Flags) -> Any:
    """Along the last axis, with blanks or zeros for the items that are not `known`."""
    padded = np.full((*values.shape[:-1], len(known)), np.nan if values.dtype.kind == "f" else 0, values.dtype)
    padded[..., known] = values
    return padded


def _by_row(fitted: Fitted, by_item: Floats) -> Floats:
    """With blanks for the groups that have no fit."""
    return np.asarray(fitted.setup.groups.spread(by_item.reshape(fitted.density.units, -1)).ravel())


def across_groups(
    fitted: Fitted,
    expression: str,
    between: str | None = None,
    within: str | None = None,
    level: float = 0.95,
    method: str = "auto",
    at: Mapping[str, float] | None = None,
) -> Finding:
    import pandas as pd

    if not fitted.setup.by:
        raise ModelError(
            "A test across groups needs a fit to each, with " + named("by") + ". For one fit, derive has p."
        )
    level, method = checked_level(level), checked_choice("method", method, across.METHODS)
    values = across.estimates_by_group(fitted, parse_quantity(fitted, expression, at))
    found = {
        name: across.across(x, level, method) for name, x in across.samples(fitted, values, between, within).items()
    }
    index = pd.Index([f"{expression}: {name}" if name else expression for name in found], name="quantity")
    table, notes = pd.DataFrame(found.values(), index), []
    table["p"] = adjusted(table["p"].to_numpy()[None], "holm")[0]
    if len(table) > 1:
        notes.append(f"p is adjusted for {len(table)} pairs by Holm's method. The intervals are not.")
    if lacking := int(np.isnan(values).sum()):
        notes.append(f"{lacking:,} of {len(values):,} groups have no estimate of it, and are left out.")
    if infinite := int(np.isinf(values).sum()):
        notes.append(f"It has diverged in {infinite:,} groups, so the test is by ranks, and the estimate a median.")
    if fitted.has_priors:
        notes.append(
            "The estimates are posterior modes, so this tests their mean as the priors have shrunk it. That is fair to "
            "a difference between parts with the same priors and alike amounts of data, but not to a value or a "
            "difference that the priors themselves favour."
        )
    how = listing((_ACROSS[name] for name in dict.fromkeys(table["method"])), "or")
    subject = [f"between levels of {between}"] * bool(between) + [f"within participants, by {within}"] * bool(within)
    sentence = f"The groups' estimates of {expression} were tested {' and '.join(subject) or 'against 0'} with {how}."
    return Finding("across", "Tests across the groups", table, tuple(notes), " ".join([sentence, *notes]))
