"""A posterior's results as tables and text. As with fits, a lone posterior is a study of one unit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from likelier.arrays import Floats
from likelier.errors import ModelError, call, listing, option, spelled
from likelier.fitting.inputs import checked_seed, generator
from likelier.fitting.prediction import PREDICTED_FOR, checked_effects, placed_on, placed_with
from likelier.inference.bootstrap import percentile_ends
from likelier.inference.options import checked_choice, checked_level, positions_of
from likelier.inference.posterior import Centre, mean_of_known, summarised, undefined_notes
from likelier.inference.predictive import Predictive, individuals
from likelier.inference.quantities import Contrasts, parse_quantity
from likelier.model.expressions import texts_of
from likelier.model.prediction import expectations, finite_stand_ins
from likelier.report import checking, frames, summary
from likelier.report.convergence import explain, remarks, statuses
from likelier.report.hypotheses import ITEM, MarginalMeans, labelled
from likelier.report.tables import Finding, as_text
from likelier.report.text import aligned, counted
from likelier.report.verdicts import Explanation
from likelier.tables import Table

_GROUPS_SHOWN, _PARAMETERS_SHOWN = 10, 8
_MIXING = ("rhat", "ess_bulk", "ess_tail")
# A row at which more of the draws than this lie outside the valid region is not valid.
_OUTSIDE = 1e-3
# An error in a log evidence above this rests on a few draws, and is then itself too small as a rule.
ROUGH_EVIDENCE = 0.3


def explained(centre: Centre) -> Explanation:
    status, sentences = explain(centre)
    return Explanation(status, (*sentences, *_roughness(centre)))


def _roughness(centre: Centre) -> tuple[str, ...]:
    density = centre.setup.density
    note = (
        f"The function is rough: near the mode its values stray by about {density.noise.max():.1g} from a smooth "
        "surface. The draws and the evidence are those of its values as they are. If it simulates, sample again with "
        "other random numbers to see how much these move them."
    )
    return (note,) * density.is_rough


def usable(centre: Centre) -> Centre:
    """Without the groups that have no draws."""
    if not centre.has_draws.any():
        lone = centre.of_unit(0) if centre.setup.by else centre
        raise ModelError("There are no draws to work from. The verdict is " + explain(lone).sentences[0])
    return centre.only(centre.has_draws)


def to_simulate_from(centre: Centre, prior: bool, effects: str | None, seed: int) -> tuple[Centre, str | None]:
    """With the `effects` that suit it."""
    if not prior:
        return usable(centre), effects
    if effects == "group":
        raise ModelError("The prior knows no group's own effects. Leave out " + option("effects", "group") + ".")
    return centre.prior(centre.count, checked_seed(seed)), effects or ("new" if centre.density.has_effects else None)


def _frame(centre: Centre, columns: Mapping[str, Any], label: str = "", labels: Sequence[Any] = ()) -> pd.DataFrame:
    return frames.frame(centre, np.arange(len(centre.has_draws)), columns, label, labels)


def draws_table(centre: Centre) -> pd.DataFrame:
    """A group without draws has one blank row."""
    points = (
        centre.parameters[centre.has_draws].swapaxes(0, 1).reshape(len(centre.point), -1 if centre.point.size else 0)
    )
    if not centre.setup.by:
        return pd.DataFrame(points.T.copy(), columns=[*centre.setup.names])
    groups = centre.setup.groups
    has_draws = groups.spread(centre.has_draws, False)
    owners = np.arange(len(groups)).repeat(np.where(has_draws, centre.count, 1))
    padded = np.full((len(owners), len(points)), np.nan)
    padded[has_draws[owners]] = points.T
    return frames.with_keys(centre.setup, owners, pd.DataFrame(padded, columns=[*centre.setup.names]))


def main_table(centre: Centre, level: float = 0.95) -> pd.DataFrame:
    found = summarised(centre.parameters, checked_level(level))
    columns = {name: found[name] for name in ("mean", "sd", "lower", "median", "upper")}
    mixing = np.moveaxis(centre.drawn.results.mixing[:, : len(centre.point)], 2, 0)
    columns |= dict(zip(_MIXING, (mixing[0], *np.rint(mixing[1:])), strict=True))
    table = _frame(centre, columns, "parameter", centre.setup.names)
    if centre.setup.by:
        added = frames.distinct([*table.columns, "status", "note"])[-2:]
        for name, values in zip(added, (statuses(centre), remarks(centre)), strict=True):
            table[name] = values.repeat(len(centre.point))
    return table


def intervals(centre: Centre, level: float, parameters: str | Sequence[str] | None) -> pd.DataFrame:
    draws = centre.parameters[:, own := positions_of(centre.setup.variables, parameters)]
    lower, upper = percentile_ends(draws, checked_level(level))
    columns = {"estimate": draws.mean(axis=2), "lower": lower, "upper": upper}
    return _frame(centre, columns, "parameter", [centre.setup.names[i] for i in own])


def _of_quantities(draws: Floats, level: float) -> dict[str, Floats]:
    found = summarised(draws, checked_level(level))
    return {"estimate": found.pop("mean")} | found


def derived(
    centre: Centre, texts: Sequence[str], level: float, at: Mapping[str, float] | None
) -> tuple[Finding, Floats]:
    """With their draws, (units, texts, draws)."""
    usable(centre)
    points = centre.parameters.swapaxes(0, 1)
    draws = np.stack([parse_quantity(centre, text, at, may_jump=True).value(points) for text in texts], axis=1)
    draws[~centre.has_draws] = np.nan
    notes = tuple(note for i, text in enumerate(texts) for note in undefined_notes(text, draws[centre.has_draws, i]))
    table = _frame(centre, _of_quantities(draws, level), "expression", texts)
    table.attrs["notes"] = notes
    sentence = f"{listing(texts)} {'were' if texts[1:] else 'was'} computed for each draw."
    return Finding("derived", f"Derived quantities, with {100 * level:g}% intervals", table, notes, sentence), draws


def evidence(centre: Centre) -> Finding:
    usable(centre)
    table = _frame(centre, dict(zip(("value", "error"), centre.evidence(), strict=True)))
    is_doubtful = (centre.drawn.results.status[centre.has_draws] != 0).any()
    notes = ("Where the verdict is not ok, the evidence may be off by more than its error.",) * int(is_doubtful)
    if (worst := table.iloc[:, -1].max()) > ROUGH_EVIDENCE:
        notes += (f"The log evidence is rough: its error is {worst:.2g}, and may be larger still. Ask for more draws.",)
    return Finding("evidence", "Log evidence, with its Monte Carlo error", table, notes)


def individual(centre: Centre, names: str | Sequence[str], level: float) -> Finding:
    return checking.individual(usable(centre), names, level, individuals)


def effects_table(centre: Centre) -> pd.DataFrame:
    if not (names := [leaf.name for leaf in centre.drawn.members.symbols]):
        raise ModelError(frames.NO_EFFECTS)
    table = individual(centre, names, 0.95).table
    own = [name for name in table.columns if not name.startswith(("lower_", "upper_")) or name in names]
    return table[sorted(own, key=lambda name: name not in names)]


@dataclass(frozen=True, eq=False)
class PosteriorMeans(MarginalMeans):
    """Each draw has its own means. So pairs need no adjustment, which the prior has made."""

    fitted: Centre

    def _table(self, contrasts: Contrasts, known: Any, levels: Any, has_p: bool) -> pd.DataFrame:
        draws = contrasts.offsets[:, None] + contrasts.weights.T @ self.fitted.parameters
        columns = {
            name: x for name, x in _of_quantities(draws, self.aim.level).items() if has_p or name != "above_zero"
        }
        table = _frame(self.fitted, columns, ITEM, range(len(contrasts.offsets)))
        notes = ("A blank row would need a cell that has no data.",) * int(np.isnan(contrasts.offsets).any())
        table.attrs = {"notes": notes, "source": "the posterior's draws"}
        return table

    def differences(self) -> Finding:
        contrasts, labels, *_ = self._differences()
        table = labelled(self.fitted, self._table(contrasts, None, None, True), labels)
        return Finding("pairs", "Differences of the means", table, table.attrs["notes"])


def predictions(
    centre: Centre,
    data: Table | None,
    values: str | Sequence[str] | None = None,
    level: float | None = None,
    interval: str = "confidence",
    effects: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    is_forecast = checked_choice("interval", interval, ("confidence", "prediction")) == "prediction"
    level = checked_level(level) if level is not None else 0.95 if is_forecast else None
    effects, texts = checked_effects(centre, effects, PREDICTED_FOR), texts_of("values", values)
    placed, each = placed_with(placed_on(usable(centre), data), texts)
    wanted = {name: one for slots in each for name, one in slots.items()}
    if words := [name for name, one in wanted.items() if one.is_text and one.root.has_parameters]:
        raise ModelError(
            f'{listing(words)} is text, which has no mean over draws. Compare it, as in {words[0]} == "…".'
        )
    expected = expectations(placed.design.structure, not (texts or is_forecast))
    roots = [*expected.values(), *(one.root for one in wanted.values())]
    others = finite_stand_ins(expected.values())
    over = Predictive.on(placed, effects, 1 + len(roots) + len(others))
    validity, *drawn = over.values([over.is_valid, *roots, *others])
    judged, drawn = [*drawn[: len(expected)], *drawn[len(roots) :]], drawn[: len(roots)]
    means = [mean_of_known(x) if root.has_parameters else x[:, 0] for x, root in zip(drawn, roots, strict=True)]
    found: dict[Any, Any] = dict(zip([*expected, *roots[len(expected) :]], means, strict=True))
    has_value = np.any([np.isfinite(x).mean(axis=1) > 1 - _OUTSIDE for x in judged], axis=0) | (not expected)
    found["valid"] = (validity.mean(axis=1) > 1 - _OUTSIDE) & has_value
    for rows, _, kind in over.parts if effects else ():
        found.setdefault("effects", np.empty(len(validity), object))[rows] = kind
    band: dict[str, Any] = {}
    if level is not None and is_forecast:
        band = over.forecast(level, generator(seed))
    elif level is not None:
        each_band = zip([*expected, *wanted], drawn, roots, strict=True)
        band = {
            name: percentile_ends(x, level) for name, x, root in each_band if name in expected or root.has_parameters
        }
    table = placed.table.with_columns(frames.named_columns(placed, found, band, wanted)).to_pandas()
    # A row that has no value in any draw, as with a blank predictor, shows that by being blank.
    each_known = zip([*expected, *wanted], (x[~np.isnan(x).all(axis=1)] for x in drawn), strict=True)
    table.attrs = {"draws": len(over.picks), "notes": tuple(x for pair in each_known for x in undefined_notes(*pair))}
    return table


def setting(centre: Centre) -> list[tuple[str, str]]:
    """As a fit's, with the draws and any effects."""
    (label, _), *rest = summary.setting(centre, "uniform")
    chains, members = centre.drawn.results.draws.shape[2], centre.drawn.members
    each = " for each group" * bool(centre.setup.by)
    effects = [("Effects", listing(leaf.name for leaf in members.symbols))] * bool(members.symbols)
    method = f"{centre.count:,} draws from the posterior{each}, in {chains} chains"
    return [(label, method if centre.has_draws.any() else "no draws"), *rest, *effects]


def group_means(centre: Centre) -> pd.DataFrame:
    """A row for each group."""
    table = _frame(
        centre, dict(zip(centre.setup.names[:_PARAMETERS_SHOWN], centre.parameters.mean(axis=2).T, strict=False))
    )
    return table.assign(**{frames.distinct([*table.columns, "status"])[-1]: statuses(centre)})


def as_summary(centre: Centre, explanation: Explanation) -> str:
    model = [("" if index else "Model", line) for index, line in enumerate(summary.model_lines(centre))]
    parts: list[Any] = [explanation.sentences[:1], "\n".join(aligned([*model, *setting(centre)], left=(0, 1)))]
    if centre.setup.by:
        more = len(centre.setup.groups) - _GROUPS_SHOWN
        parts.append("Posterior means\n" + as_text(group_means(centre).head(_GROUPS_SHOWN), digits=4))
        parts += [f"and {counted(more, 'more group')}, in {spelled(call('.table'))}"] * (more > 0)
    elif centre.has_draws[0]:
        parts.append(as_text(main_table(centre).rename(columns={"lower": "2.5%", "upper": "97.5%"}), digits=4))
    return as_text(*parts, [*explanation.sentences[1:], *centre.setup.table.notes])
