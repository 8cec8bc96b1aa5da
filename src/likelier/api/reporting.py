"""An analysis as a report, and a result as a notebook shows it."""

from __future__ import annotations

import base64
import datetime
import platform
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from likelier.api.analysis import Analysis, Requests, analyse, estimates_table, interval_ends
from likelier.api.comparison import Comparison
from likelier.api.effects import effects_table
from likelier.api.results import Fit, Fits
from likelier.api.saving import columns_named, columns_used
from likelier.errors import LikelierError, ModelError, listing, spelled
from likelier.fitting.own_levels import with_own_levels
from likelier.optimize.verdict import STATUSES
from likelier.report import methods
from likelier.report.files import PathLike, writable, write_text
from likelier.report.mathml import typeset
from likelier.report.pages import Illustration, ModelPart, Page, Verdict, notebook_html, report_html
from likelier.report.summary import setting, statistics
from likelier.report.tables import Finding
from likelier.report.text import number, printable
from likelier.tables.records import fingerprint
from likelier.tables.sharing import file_names, only, shareable_notes, without_other_columns

# Beyond this many, a report would wait minutes for profiles that nobody asked for.
_MOST_PROFILES = 2000
_MOST_PARAMETERS = 40
_MOST_DIAGNOSED = 4
# In nanoseconds for one evaluation, times the parameters: the profiles' figure then takes a second or two.
_PROFILE_COST = 4e6
_APART = {
    "Cross-validation": ("cv", "cv_se", "delta_cv_se"),
    "Minimum description length": ("fia", "fia_error"),
    "Over the groups": ("wins", "frequency", "protected_exceedance"),
}


def with_default_intervals(fits: Mapping[str, Fit | Fits], requests: Requests) -> Requests:
    if requests.intervals is not None:
        return requests
    sizes = [fit._fitted.point.shape for fit in fits.values()]
    is_small = sum(k * units for k, units in sizes) <= _MOST_PROFILES and max(sizes)[0] <= _MOST_PARAMETERS
    return requests._replace(intervals="profile" if is_small else "wald")


def report(
    fits: Mapping[str, Fit | Fits], path: PathLike, title: str | None, asked: dict[str, Any], known: Comparison | None
) -> None:
    allowed = [name for name in Requests._fields if name not in ("criterion", "cv")]
    if unknown := [name for name in asked if name not in allowed]:
        raise ModelError(f"report has no option {listing(unknown)}. It has {listing(['title', *allowed])}.")
    if asked.get("lrt") and len(fits) < 2:
        raise ModelError("lrt needs two models. Report a comparison of them.")
    writable(path)
    derive = asked.get("derive", ())
    requests = Requests(**asked)._replace(derive=[derive] if isinstance(derive, str) else derive)
    title, fits = title or _title(fits), without_other_groups(fits)
    write_report(analyse(fits, with_default_intervals(fits, requests), comparison=known), path, title)


def without_other_groups(fits: Mapping[str, Fit | Fits]) -> dict[str, Fit | Fits]:
    return {name: replace(fit, _fitted=with_own_levels(fit._fitted)) for name, fit in fits.items()}


def _files(fits: Mapping[str, Fit | Fits]) -> str:
    """Several are only counted, since they are often named after participants."""
    names = {name for fit in fits.values() for name in file_names(fit._fitted.setup.table)}
    return f"{len(names):,} files" if len(names) > 1 else "".join(names)


def _title(fits: Mapping[str, Fit | Fits]) -> str:
    shown = _files(fits)
    if (setup := next(iter(fits.values()))._fitted.setup).whole:
        groups = setup.whole.groups
        shown = ", ".join(filter(None, [shown, groups.describe(groups.fitted[setup.unit])]))
    return (f"Fits of {len(fits)} models" if len(fits) > 1 else "Model fit") + f" to {shown}" * bool(shown)


def write_report(analysis: Analysis, path: PathLike, title: str | None = None, **plot: Any) -> None:
    """`plot` has the kind and options of the first figure. The page tells only of the columns that were used."""
    fits = analysis.fits
    order = list(analysis.comparison.fits if analysis.comparison else fits)
    tables = list(dict.fromkeys(fit._fitted.setup.table for fit in fits.values()))
    used = columns_used(fits.values(), analysis.comparison)
    if (cluster := analysis.requests.cluster) is not None:
        with suppress(LikelierError):
            used |= columns_named([cluster], tables)
    others = {name for table in tables for name in table.names} - used
    notes = {note: shown for table in tables for note, shown in shareable_notes(table, used).items()}
    findings = [*(one for name in order for one in analysis.findings[name]), *analysis.overall]
    sentences = [*methods.fitting({name: fit._fitted for name, fit in fits.items()}), *(f.method for f in findings)]
    paragraph = " ".join(dict.fromkeys(filter(None, sentences)))
    for note, shown in notes.items():
        # Its first letter may have lost its capital.
        paragraph = paragraph.replace(note[1:], shown[1:])
    remarks = [Verdict("", "note", [without_other_columns(note, others)]) for note in analysis.notes]
    undrawn: list[str] = []
    figures = list(_figures(analysis, order, plot, undrawn))
    page = Page(
        title=title or _title(fits),
        subtitle=f"Written by likelier on {datetime.date.today().isoformat()}",
        verdicts=[*_verdicts(fits), *remarks],
        findings=[part for finding in analysis.overall for part in _narrowed(finding)],
        models=[_model_part(analysis, name) for name in order],
        figures=figures,
        undrawn=[without_other_columns(note, others) for note in undrawn],
        methods=paragraph,
        provenance=list(_provenance(analysis, used, filter(None, notes.values()))),
    )
    write_text(path, report_html(page))


def _verdicts(fits: Mapping[str, Fit | Fits]) -> list[Verdict]:
    """The worst first. Models of which there is nothing to say share a line."""
    found: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name, fit in fits.items():
        status = fit.status if isinstance(fit, Fit) else max(fit.status, key=STATUSES.index)
        fine = f"ok: a maximum of the likelihood{' in every group' * isinstance(fit, Fits)}."
        found.setdefault((status, (*[fine] * (status == "ok"), *fit.notes)), []).append(name)
    verdicts = [Verdict(listing(names, most=30) * (len(fits) > 1), *key) for key, names in found.items()]
    return sorted(verdicts, key=lambda verdict: -STATUSES.index(verdict.status))


def _statistics(fit: Fit | Fits) -> list[tuple[str, str]]:
    if isinstance(fit, Fit):
        return [(label.strip(), value.replace("-", "−")) for label, value in statistics(fit._fitted, fit._unit)]
    sums = {"summed log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
    return [(label, f"{values.sum():.3f}".replace("-", "−")) for label, values in sums.items()] + [
        ("groups", f"{len(fit):,}")
    ]


def _narrowed(finding: Finding) -> list[Finding]:
    """A comparison in tables that each fit a page. Its verdicts already head the report."""
    if finding.key != "comparison":
        return [finding]
    table = finding.table.drop(columns="status")
    apart = {title: [name for name in names if name in table] for title, names in _APART.items()}
    others = [Finding("comparison", title, table[names]) for title, names in apart.items() if names]
    return [finding._replace(table=table.drop(columns=[name for names in apart.values() for name in names])), *others]


def _study_estimates(fits: Fits, intervals: Finding | None) -> Iterator[Finding]:
    """Each estimate shares a cell with its interval, and the groups with a note are listed apart."""
    estimates = fits.params
    asides = [fits.se.to_numpy()] if intervals is None else interval_ends(fits, intervals.table).values()
    cells = [
        "–" if np.isnan(value) else f"{number(value, 4)} [{', '.join(number(x, 4) for x in aside)}]".replace("-", "−")
        for value, *aside in zip(estimates.to_numpy().ravel(), *map(np.ravel, asides), strict=True)
    ]
    table = pd.DataFrame(np.array(cells, object).reshape(estimates.shape), estimates.index, estimates.columns)
    table = pd.concat([table, fits.loglik, fits.status], axis=1).reset_index(allow_duplicates=True)
    title, notes = (intervals.title, intervals.notes) if intervals else ("standard errors", ())
    yield Finding("estimates", f"Estimates, with {title}", table, notes)
    if len(flagged := fits.flagged):
        yield Finding("flagged", "Groups whose verdict is not ok", flagged.reset_index(allow_duplicates=True))


def _model_part(analysis: Analysis, name: str) -> ModelPart:
    fit, findings = analysis.fits[name], analysis.findings[name]
    intervals = next((one for one in findings if one.key == "intervals"), None)
    title, notes = (f"Estimates, with {intervals.title}", intervals.notes) if intervals else ("Estimates", ())
    labels, values = zip(*_statistics(fit), strict=True)
    parts = [
        *(
            _study_estimates(fit, intervals)
            if isinstance(fit, Fits)
            else [Finding("estimates", title, analysis.estimates(name), notes)]
        ),
        Finding("statistics", "Fit", pd.DataFrame([values], columns=labels)),
        *(one for one in findings if one is not intervals),
    ]
    if fit._fitted.integrated:
        parts.append(Finding("effects", "Each group's random effects", effects_table(fit._fitted, fit._units)))
    facts = [(label, value) for label, value in setting(fit._fitted) if label not in ("", "Model")]
    is_text = isinstance(fit.model, str)
    return ModelPart(name, printable(str(fit.model)), typeset(fit.model) if is_text else [], facts, parts)


def _figures(analysis: Analysis, order: list[str], plot: dict[str, Any], undrawn: list[str]) -> Iterator[Illustration]:
    from likelier.api.figures import figure_of
    from likelier.report.plots.canvas import Canvas, rendered

    fits, several = analysis.fits, len(analysis.fits) > 1
    # A Python function has no curve to draw.
    drawn = [name for name in order if fits[name]._fitted.setup.is_text][:_MOST_DIAGNOSED]
    leaders = {name: fit for name, fit in fits.items() if name in drawn}
    together = [leaders] if analysis.comparison and drawn else [{name: fit} for name, fit in leaders.items()]
    wanted: list[tuple[Mapping[str, Fit | Fits], dict[str, Any]]] = [
        (some, {"kind": None, **plot}) for some in together
    ]
    best = {order[0]: fits[order[0]]}
    if drawn:
        leader = fits[drawn[0]]
        family = leader._fitted.setup.structure.scored[0].family
        wanted += [(some, {"kind": "rt"}) for some in together if family.responses]
        wanted += [(some, {"kind": "roc"}) for some in together if family.over_levels and "sdt." in str(leader.model)]
        if isinstance(leader, Fit) and leader._fitted.integrated:
            wanted.append((together[0], {"kind": None, **plot, "groups": True}))
    if isinstance(fits[order[0]], Fits):
        wanted += [(best, {"kind": "estimates"})] * bool(fits[order[0]]._fitted.setup.names)
    else:
        # Rows that stand for different numbers of observations would make the residuals look wrong.
        wanted += [
            (some, {"kind": "residuals"}) for some in together[:1] if fits[order[0]]._fitted.setup.weights is None
        ]
        problem = fits[order[0]]._fitted.density
        if analysis.requests.intervals == "profile" and 0 < problem.size <= min(12, _PROFILE_COST / problem.cost):
            wanted.append((best, {"kind": "profile", "level": analysis.requests.level}))
        if order[0] in analysis.bootstraps:
            wanted.append((best, {"kind": "bootstrap", "replicates": analysis.bootstraps[order[0]]}))
    for some, options in wanted:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                canvas = figure_of(some, canvas=Canvas(), **options)
                svg = base64.b64encode(rendered(canvas.figure, "svg")).decode()
        except LikelierError as error:
            undrawn.append(f"The {options['kind'] or 'first'} figure was not drawn. " + spelled(str(error)))
            continue
        which = f"For {listing(some)}. " * (several and len(some) < len(fits))
        yield Illustration(svg, round(110 * canvas.figure.get_figwidth()), which + " ".join(canvas.caption))


def _provenance(analysis: Analysis, used: set[str], notes: Iterable[str]) -> Iterator[tuple[str, str]]:
    if files := _files(analysis.fits):
        yield "Files", files
    described = {}
    setups = [fit._fitted.setup for fit in analysis.fits.values()]
    for table, is_text in {setup.table: setup.is_text for setup in setups}.items():
        # It is not known which columns a function reads, so all are hashed, and none is named.
        hashed = only(table, used) if is_text else table
        described[fingerprint(hashed)] = f"{len(table):,} rows" + f" of {listing(hashed.names)}" * is_text
    for digest, description in described.items():
        yield from (("Data", description), ("SHA-256", digest))
    for note in notes:
        yield "Note", note
    seeds = dict.fromkeys([*(fit._fitted.setup.seed for fit in analysis.fits.values()), analysis.requests.seed])
    yield "Seed", listing(seeds) if len(seeds) == 1 else f"{listing([*seeds][:-1])} to fit, then {[*seeds][-1]}"
    names = ("likelier", "numpy", "scipy", "pandas", "llvmlite", "matplotlib")
    versions = [f"{name} {found.version}" for name in names for found in [*metadata.distributions(name=name)][:1]]
    yield "Versions", ", ".join([*versions, f"Python {platform.python_version()}"])
    yield "System", f"{platform.system()} on {platform.machine()}"


def displayed(result: Fit | Fits | Comparison) -> str:
    if isinstance(result, Comparison):
        finding = result._finding()
        return notebook_html([Verdict("", "ok", [finding.title, *finding.notes])], "", [finding.table], [])
    lines = setting(result._fitted)
    text = "\n".join(value for label, value in lines if label in ("", "Model"))
    facts = [*_statistics(result), *(line for line in lines if line[0] not in ("", "Model"))]
    notes = [Verdict("", "ok", result._fitted.setup.table.notes)]
    return notebook_html([*_verdicts({"": result}), *notes], text, [estimates_table(result)], facts)
