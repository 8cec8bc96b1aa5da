"""The report and the notebook's display, as HTML that needs no script and no network."""

from __future__ import annotations

import base64
import datetime
import platform
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from likelier.errors import LikelierError, ModelError, listing, message_of, option, spelled
from likelier.fitting.fitted import Fitted
from likelier.fitting.own_levels import with_own_levels
from likelier.inference.bootstrap import KINDS
from likelier.inference.options import checked_choice
from likelier.optimize.verdict import STATUSES
from likelier.report import frames, summary
from likelier.report.analysis import Analysis, Requests
from likelier.report.files import PathLike, writable, write_text
from likelier.report.inference import INTERVALS
from likelier.report.mathml import typeset
from likelier.report.saved import columns_named, columns_used
from likelier.report.tables import Finding, grid
from likelier.report.text import number, printable
from likelier.report.verdicts import explain, remarks, statuses
from likelier.tables.records import fingerprint
from likelier.tables.sharing import file_names, only, shareable_notes, without_other_columns

if TYPE_CHECKING:
    from likelier.report.comparison import Compared

_MOST_DIAGNOSED = 4
# In nanoseconds for one evaluation, times the parameters: the profiles' figure then takes a second or two.
_PROFILE_COST = 4e6
_APART = {
    "Cross-validation": ("cv", "cv_se", "delta_cv_se"),
    "Minimum description length": ("fia", "fia_error"),
    "Over the groups": ("wins", "frequency", "protected_exceedance"),
}
_HEADINGS = {"loglik": "log-likelihood", "aic": "AIC", "aicc": "AICc", "bic": "BIC", "r2": "r²", "sse": "SSE"}
_HEADINGS |= {"nobs": "N", "se": "std. error", "g2": "G²", "x2": "X²", "g2_p": "p of G²", "x2_p": "p of X²"}
_HEADINGS |= {"delta": "Δ", "protected_exceedance": "protected exceedance", "fia": "FIA", "fia_error": "its error"}
_HEADINGS |= {"cv": "CV", "cv_se": "its error", "delta_cv_se": "error of Δ/2"}


class Verdict(NamedTuple):
    """`names` are the models that it concerns, or empty if there is but one."""

    names: str
    status: str
    notes: Sequence[str]


@cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("likelier.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.globals.update(grid=grid, heading=lambda name: _HEADINGS.get(name, name))
    return environment.get_template(name)


def notebook_html(shown: Fitted | Finding) -> str:
    render = _template("notebook.html").render
    if isinstance(shown, Finding):
        return render(verdicts=[Verdict("", "ok", [shown.title, *shown.notes])], frame=shown.table, text="", facts=[])
    verdicts = [*_verdicts({"": shown}), Verdict("", "ok", shown.setup.table.notes)]
    text, facts = "\n".join(summary.model_lines(shown)), [*_statistics(shown), *summary.setting(shown)]
    return render(verdicts=verdicts, frame=frames.estimates_table(shown), text=text, facts=facts)


def report(
    fits: Mapping[str, Fitted], compared: Compared | None, path: PathLike, title: str | None, asked: Mapping[str, Any]
) -> None:
    """Runs what is `asked` for, and writes the page."""
    allowed = [name for name in Requests._fields if name not in ("criterion", "cv")]
    if unknown := [name for name in asked if name not in allowed]:
        raise ModelError(f"report has no option {listing(unknown)}. It has {listing(['title', *allowed])}.")
    if (requests := Requests(**asked)).lrt and len(fits) < 2:
        raise ModelError("lrt needs two models. Report a comparison of them.")
    # The calls that do the work would name these by their own keywords.
    for name, choices in (("intervals", INTERVALS), ("resample", KINDS)):
        if asked.get(name):
            checked_choice(name, asked[name], choices)
    if requests.resample == "cluster" and requests.cluster is None:
        raise ModelError(option("resample", "cluster") + " needs a column, as in " + option("cluster", "subject") + ".")
    if isinstance(requests.derive, str):
        requests = requests._replace(derive=[requests.derive])
    writable(path)
    own = {name: with_own_levels(fitted) for name, fitted in fits.items()}
    write_report(Analysis(own, requests.for_report(own), compared=compared).run(), path, title or _title(fits))


def _title(fits: Mapping[str, Fitted]) -> str:
    shown = _files(fits)
    if (setup := next(iter(fits.values())).setup).whole:
        groups = setup.whole.groups
        shown = ", ".join(filter(None, [shown, groups.describe(groups.fitted[setup.unit])]))
    return (f"Fits of {len(fits)} models" if len(fits) > 1 else "Model fit") + f" to {shown}" * bool(shown)


def _files(fits: Mapping[str, Fitted]) -> str:
    """Several are only counted, since they are often named after participants."""
    names = {name for fitted in fits.values() for name in file_names(fitted.setup.table)}
    return f"{len(names):,} files" if len(names) > 1 else "".join(names)


def write_report(analysis: Analysis, path: PathLike, title: str | None = None, **plot: Any) -> None:
    """`plot` has the kind and options of the first figure. The page tells only of the columns that were used."""
    fits, compared = analysis.fits, analysis.compared
    order = list(compared.fits if compared else fits)
    tables = list(dict.fromkeys(fitted.setup.table for fitted in fits.values()))
    used = columns_used(fits, compared)
    if (cluster := analysis.requests.cluster) is not None:
        with suppress(LikelierError):
            used |= columns_named([cluster], tables)
    others = {name for table in tables for name in table.names} - used
    notes = {note: shown for table in tables for note, shown in shareable_notes(table, used).items()}
    paragraph = analysis.paragraph(order)
    for note, shown in notes.items():
        # Its first letter may have lost its capital.
        paragraph = paragraph.replace(note[1:], shown[1:])
    asides = [Verdict("", "note", [without_other_columns(spelled(note), others)]) for note in analysis.notes]
    figures, undrawn = _figures(analysis, order, plot)
    page = _template("report.html").render(
        title=title or _title(fits),
        date=datetime.date.today().isoformat(),
        verdicts=[*_verdicts(fits), *asides],
        findings=[part for finding in analysis.overall for part in _narrowed(finding)],
        models={name: _model_part(analysis, name) for name in order},
        figures=figures,
        undrawn=[without_other_columns(note, others) for note in undrawn],
        methods=paragraph,
        provenance=list(_provenance(analysis, used, filter(None, notes.values()))),
    )
    write_text(path, page)


def _verdicts(fits: Mapping[str, Fitted]) -> list[Verdict]:
    """The worst first. Models of which there is nothing to say share a line."""
    found: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name, fitted in fits.items():
        explanation = explain(fitted)
        found.setdefault((explanation.status, explanation.sentences), []).append(name)
    verdicts = [Verdict(listing(names, most=30) * (len(fits) > 1), *key) for key, names in found.items()]
    return sorted(verdicts, key=lambda verdict: -STATUSES.index(verdict.status))


def _statistics(fitted: Fitted) -> list[tuple[str, str]]:
    (first, value), *rest = ((label.strip(), value.replace("-", "−")) for label, value in summary.statistics(fitted))
    return [("summed " * bool(fitted.setup.by) + first, value), *rest]


def _narrowed(finding: Finding) -> list[Finding]:
    """A comparison in tables that each fit a page. Its verdicts already head the report."""
    if finding.key != "comparison":
        return [finding]
    table = finding.table.drop(columns="status")
    apart = {title: [name for name in names if name in table] for title, names in _APART.items()}
    others = [Finding("comparison", title, table[names]) for title, names in apart.items() if names]
    return [finding._replace(table=table.drop(columns=[name for names in apart.values() for name in names])), *others]


def _model_part(analysis: Analysis, name: str) -> dict[str, Any]:
    fitted, findings = analysis.fits[name], dict(analysis.findings[name])
    intervals, (labels, values) = findings.pop("intervals", None), zip(*_statistics(fitted), strict=True)
    table = _study_estimates(fitted, intervals) if fitted.setup.by else analysis.estimates(name)
    beside, notes = (intervals.title, intervals.notes) if intervals else ("standard errors", ())
    parts = [Finding("estimates", f"Estimates, with {beside}", table, notes)]
    if fitted.setup.by and len(flagged := frames.flagged_groups(fitted, remarks(fitted))):
        parts.append(Finding("flagged", "Groups whose verdict is not ok", flagged.reset_index(allow_duplicates=True)))
    parts += [Finding("statistics", "Fit", pd.DataFrame([values], columns=labels)), *findings.values()]
    if fitted.density.has_effects:
        parts.append(Finding("effects", "Each group's random effects", frames.effects_table(fitted)))
    maths = typeset(fitted.setup.model) if fitted.setup.is_text else []
    text = printable(str(fitted.setup.model))
    return {"text": text, "maths": maths, "facts": summary.setting(fitted), "findings": parts}


def _study_estimates(fitted: Fitted, intervals: Finding | None) -> pd.DataFrame:
    """Each estimate shares a cell with its interval, or its error."""
    groups, estimates = fitted.setup.groups, frames.by_group_and_parameter(fitted, fitted.point)
    errors = groups.spread(frames.standard_errors(fitted).T)
    asides = frames.interval_ends(fitted, intervals.table).values() if intervals else [errors]
    cells = [
        "–" if np.isnan(value) else f"{number(value, 4)} [{', '.join(number(x, 4) for x in aside)}]".replace("-", "−")
        for value, *aside in zip(estimates.to_numpy().ravel(), *map(np.ravel, asides), strict=True)
    ]
    table = pd.DataFrame(np.array(cells, object).reshape(estimates.shape), estimates.index, estimates.columns)
    rest = pd.DataFrame({"loglik": groups.spread(fitted.loglik), "status": statuses(fitted)}, estimates.index)
    return pd.concat([table, rest], axis=1).reset_index(allow_duplicates=True)


def _wanted(analysis: Analysis, order: Sequence[str], plot: Mapping[str, Any]) -> Iterator[tuple[list[str], Any]]:
    """The figures that suit the models: for each, the models in it and its options."""
    fits, best, asked = analysis.fits, analysis.fits[order[0]], analysis.requests
    drawn = [name for name in order if fits[name].density.has_formula][:_MOST_DIAGNOSED]
    leaders = [name for name in fits if name in drawn]
    together = [leaders] if analysis.compared and drawn else [[name] for name in leaders]
    yield from ((some, {"kind": None, **plot}) for some in together)
    if drawn:
        setup = fits[drawn[0]].setup
        family = setup.structure.scored[0].family
        yield from ((some, {"kind": "rt"}) for some in together if family.responses)
        yield from ((some, {"kind": "roc"}) for some in together if family.over_levels and "sdt." in setup.model)
        if setup.density.has_effects and not setup.by:
            yield together[0], {"kind": None, **plot, "groups": True}
    if best.setup.by:
        yield from [([order[0]], {"kind": "estimates"})] * bool(best.setup.names)
        return
    # Rows that stand for different numbers of observations would make the residuals look wrong.
    if drawn and best.setup.weights is None:
        yield together[0], {"kind": "residuals"}
    if asked.intervals == "profile" and 0 < best.density.size <= min(12, _PROFILE_COST / best.density.cost):
        yield [order[0]], {"kind": "profile", "level": asked.level}
    if order[0] in analysis.bootstraps:
        yield [order[0]], {"kind": "bootstrap", "replicates": analysis.bootstraps[order[0]]}


def _figures(analysis: Analysis, order: Sequence[str], plot: Mapping[str, Any]) -> tuple[list[Any], list[str]]:
    """Each figure's image, width and caption; and a note on each that could not be drawn."""
    from likelier.report.plots.canvas import Canvas, rendered
    from likelier.report.plots.figures import draw

    figures, undrawn = [], []
    for names, options in _wanted(analysis, order, plot):
        try:
            with warnings.catch_warnings(action="ignore"):
                figure = draw(canvas := Canvas(), {name: analysis.fits[name] for name in names}, **options)
                # As an image it can run no script, and its identifiers clash with no other's.
                svg = base64.b64encode(rendered(figure, "svg")).decode()
        except LikelierError as error:
            undrawn.append(f"The {options['kind'] or 'first'} figure was not drawn. {spelled(message_of(error))}")
            continue
        which = f"For {listing(names)}. " * (len(names) < len(order))
        figures.append((svg, round(110 * figure.get_figwidth()), which + " ".join(canvas.caption)))
    return figures, undrawn


def _provenance(analysis: Analysis, used: Collection[str], notes: Iterable[str]) -> Iterator[tuple[str, str]]:
    if files := _files(analysis.fits):
        yield "Files", files
    described, setups = {}, [fitted.setup for fitted in analysis.fits.values()]
    for table, is_text in {setup.table: setup.is_text for setup in setups}.items():
        # It is not known which columns a function reads, so all are hashed, and none is named.
        hashed = only(table, used) if is_text else table
        described[fingerprint(hashed)] = f"{len(table):,} rows" + f" of {listing(hashed.names)}" * is_text
    for digest, description in described.items():
        yield from (("Data", description), ("SHA-256", digest))
    yield from (("Note", note) for note in notes)
    *earlier, last = dict.fromkeys([*(setup.seed for setup in setups), analysis.requests.seed])
    yield "Seed", f"{listing(earlier)} to fit, then " * bool(earlier) + str(last)
    names = ("likelier", "numpy", "scipy", "pandas", "llvmlite", "matplotlib")
    versions = [f"{name} {found.version}" for name in names for found in [*metadata.distributions(name=name)][:1]]
    yield "Versions", ", ".join([*versions, f"Python {platform.python_version()}"])
    yield "System", f"{platform.system()} on {platform.machine()}"
