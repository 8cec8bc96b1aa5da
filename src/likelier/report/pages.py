"""The report and the notebook's display, as HTML that needs no script and no network."""

from __future__ import annotations

import base64
import datetime
import platform
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import pandas as pd

from likelier.errors import LikelierError, ModelError, listing, message_of, option, spelled
from likelier.fitting.fitted import Fitted
from likelier.fitting.own_levels import with_own_levels
from likelier.inference.bootstrap import KINDS
from likelier.inference.options import checked_choice
from likelier.optimize.verdict import STATUSES
from likelier.report import frames, printed, summary
from likelier.report.analysis import Analysis, Requests
from likelier.report.files import PathLike, writable, write_text
from likelier.report.inference import INTERVALS
from likelier.report.mathml import typeset
from likelier.report.saved import columns_named, columns_used
from likelier.report.tables import Finding, grid
from likelier.report.text import printable
from likelier.report.verdicts import explain, remarks
from likelier.tables.records import fingerprint
from likelier.tables.sharing import file_names, only, shareable_notes, without_other_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from likelier.report.comparison import Compared
    from likelier.report.plots.canvas import Canvas

_MOST_DIAGNOSED = 4
# A figure of groups, or of their estimates, that fills a page.
_GROUPS_A_PAGE, _PARAMETERS_A_PAGE = 30, 6
# In nanoseconds for one evaluation, times the parameters: the profiles' figure then takes a second or two.
_PROFILE_COST = 4e6
_APART = {
    "Cross-validation": ("cv", "cv_se", "delta_cv_se"),
    "Minimum description length": ("fia", "fia_error"),
    "Over the groups": ("wins", "frequency", "protected_exceedance"),
}
_LEGENDS = {"Over the groups": ("PXP is the protected exceedance probability: that the model is the most frequent.",)}


class Verdict(NamedTuple):
    """`names` are the models that it concerns, or empty if there is but one."""

    names: str
    status: str
    notes: Sequence[str]


class Image(NamedTuple):
    svg: str
    width: int
    caption: str


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("likelier.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.globals.update(grid=grid)
    return environment.get_template(name)


def notebook_html(shown: Fitted | Finding) -> str:
    render = template("notebook.html").render
    if isinstance(shown, Finding):
        return render(
            verdicts=[Verdict("", "ok", [shown.title, *shown.notes])], frame=shown.table, text="", facts=[], names=()
        )
    verdicts = [*_verdicts({"": shown}), Verdict("", "ok", shown.setup.table.notes)]
    text, facts = "\n".join(summary.model_lines(shown)), [*_statistics(shown), *summary.setting(shown)]
    table = printed.each_group(shown) if shown.setup.by else frames.estimates_table(shown)
    return render(verdicts=verdicts, frame=table, text=text, facts=facts, names=printed.own_names(shown))


def report(
    fits: Mapping[str, Fitted], compared: Compared | None, path: PathLike, title: str | None, asked: Mapping[str, Any]
) -> None:
    """Runs what is `asked` for, and writes the page."""
    plot = {name: value for name, value in asked.items() if name == "labels"}
    asked = {name: value for name, value in asked.items() if name not in plot}
    allowed = [name for name in Requests._fields if name not in ("criterion", "cv", "draws")]
    if unknown := [name for name in asked if name not in allowed]:
        raise ModelError(
            f"report has no option {listing(unknown)}. It has {listing(['title', 'labels', *allowed], most=30)}."
        )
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
    write_report(Analysis(own, requests.for_report(own), compared=compared).run(), path, title or _title(fits), **plot)


def _title(fits: Mapping[str, Fitted]) -> str:
    shown = files_of(fits)
    if (setup := next(iter(fits.values())).setup).whole:
        groups = setup.whole.groups
        shown = ", ".join(filter(None, [shown, groups.describe(groups.fitted[setup.unit])]))
    return (f"Fits of {len(fits)} models" if len(fits) > 1 else "Model fit") + f" to {shown}" * bool(shown)


def files_of(fits: Mapping[str, Fitted]) -> str:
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
    gallery = Gallery(plot.get("labels"))
    overall = [(part, gallery.of_finding(part)) for finding in analysis.overall for part in _narrowed(finding)]
    models = {name: _model_part(analysis, name, gallery) for name in order}
    figures = list(_figures(analysis, order, plot, gallery))
    misfits = {name: printed.misfit(fits[name], analysis.findings[name].get("gof")) for name in order}
    page = template("report.html").render(
        title=title or _title(fits),
        date=datetime.date.today().isoformat(),
        verdicts=[*_verdicts(fits, misfits), *asides],
        findings=overall,
        models=models,
        figures=figures,
        numbers=count(1),
        undrawn=[without_other_columns(note, others) for note in gallery.notes],
        methods=paragraph,
        provenance=list(provenance(analysis, used, filter(None, notes.values()))),
    )
    write_text(path, page)


def _verdicts(fits: Mapping[str, Fitted], misfits: Mapping[str, str] | None = None) -> list[Verdict]:
    """The worst first. Models of which there is nothing to say share a line."""
    found: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name, fitted in fits.items():
        status, sentences = explain(fitted)
        # That the maximum was found says nothing of whether the model is any good.
        if misfit := (misfits or {}).get(name):
            status, sentences = ("poor", (misfit, *sentences[1:])) if status == "ok" else (status, (*sentences, misfit))
        found.setdefault((status, sentences), []).append(name)
    verdicts = [Verdict(listing(names, most=30) * (len(fits) > 1), *key) for key, names in found.items()]
    return sorted(verdicts, key=lambda verdict: -["ok", "poor", *STATUSES[1:]].index(verdict.status))


def _statistics(fitted: Fitted) -> list[tuple[str, str]]:
    (first, value), *rest = ((label.strip(), value.replace("-", "−")) for label, value in summary.statistics(fitted))
    return [("summed " * bool(fitted.setup.by) + first, value), *rest]


def _narrowed(finding: Finding) -> list[Finding]:
    """A comparison in tables that each fit a page. Its verdicts already head the report."""
    if finding.key != "comparison":
        return [finding]
    table = finding.table.drop(columns="status")
    apart = {title: [name for name in names if name in table] for title, names in _APART.items()}
    others = [
        Finding("comparison", title, table[names], _LEGENDS.get(title, ())) for title, names in apart.items() if names
    ]
    return [finding._replace(table=table.drop(columns=[name for names in apart.values() for name in names])), *others]


def _model_part(analysis: Analysis, name: str, gallery: Gallery) -> dict[str, Any]:
    fitted, findings = analysis.fits[name], dict(analysis.findings[name])
    intervals, (labels, values) = findings.pop("intervals", None), zip(*_statistics(fitted), strict=True)
    ends = intervals.table if intervals else None
    table = printed.each_group(fitted, ends) if fitted.setup.by else analysis.estimates(name)
    beside, notes = (intervals.title, intervals.notes) if intervals else ("standard errors", ())
    parts = [Finding("estimates", f"Estimates, with {beside}", table, notes)]
    if fitted.setup.by and fitted.setup.names and len(fitted.loglik) > 1:
        across, total = printed.over_groups(fitted), len(fitted.setup.groups)
        note = f"Of the {total:,} groups, a row counts and summarises only those whose data determine that estimate."
        notes = (note,) if (across["groups"] < total).any() else ()
        parts.insert(0, Finding("summary", "Estimates over the groups", across, notes))
    if fitted.setup.by and len(flagged := frames.flagged_groups(fitted, remarks(fitted))):
        parts.append(Finding("flagged", "Groups whose verdict is not ok", flagged.reset_index(allow_duplicates=True)))
    parts += [Finding("statistics", "Fit", pd.DataFrame([values], columns=labels)), *findings.values()]
    if fitted.density.has_effects:
        parts.append(Finding("effects", "Each group's random effects", frames.effects_table(fitted)))
    maths = typeset(fitted.setup.model, fitted.setup.priors) if fitted.setup.is_text else []
    text = printable(str(fitted.setup.model))
    shown = [(part, gallery.of_finding(part)) for part in parts]
    return {
        "text": text,
        "maths": maths,
        "facts": summary.setting(fitted),
        "findings": shown,
        "names": printed.own_names(fitted),
    }


class Gallery:
    """Draws a page's figures. `notes` tell of those that could not be drawn."""

    def __init__(self, labels: Any) -> None:
        from likelier.report.plots.canvas import Style

        self.style, self.notes, self.panels = Style.taken_from({"labels": labels}), list[str](), 0

    def image(self, what: str, draw: Callable[[Canvas], Figure], preface: str = "") -> Image | None:
        from likelier.report.plots.canvas import Canvas, rendered

        try:
            with warnings.catch_warnings(action="ignore"):
                figure = draw(canvas := Canvas(style=self.style))
                # As an image it can run no script, and its identifiers clash with no other's.
                svg = base64.b64encode(rendered(figure, "svg")).decode()
        except LikelierError as error:
            self.notes.append(f"The {what} figure was not drawn. {spelled(message_of(error))}")
            return None
        self.panels += len(canvas.axes)
        return Image(svg, round(110 * figure.get_figwidth()), preface + " ".join(canvas.caption))

    def of_finding(self, finding: Finding) -> Image | None:
        def draw(canvas: Canvas) -> Figure:
            assert finding.figure
            finding.figure(canvas)
            return canvas.finish()

        return self.image(finding.key, draw) if finding.figure else None


def _wanted(analysis: Analysis, order: Sequence[str], plot: Mapping[str, Any]) -> Iterator[tuple[list[str], Any]]:
    """The figures that suit the models: for each, the models in it and its options. Those of each group come last."""
    from likelier.report.plots.figures import OF_DATA
    from likelier.report.plots.panels import groups_in, shows_each_group

    fits, best, asked = analysis.fits, analysis.fits[order[0]], analysis.requests
    drawn = [name for name in order if fits[name].density.has_formula][:_MOST_DIAGNOSED]
    leaders = [name for name in fits if name in drawn]
    together = [leaders] if analysis.compared and drawn else [[name] for name in leaders]
    yield from ((some, plot) for some in together)
    if drawn and fits[drawn[0]].setup.structure.scored[0].family.responses and plot.get("kind") != "rt":
        yield from ((some, {"kind": "rt"}) for some in together)
    if best.setup.by:
        for start in range(0, len(best.setup.names), _PARAMETERS_A_PAGE):
            yield [order[0]], {"kind": "estimates", "parameters": best.setup.names[start : start + _PARAMETERS_A_PAGE]}
    else:
        # Rows that stand for different numbers of observations would make the residuals look wrong.
        if drawn and best.setup.weights is None:
            yield together[0], {"kind": "residuals"}
        is_affordable = 0 < best.density.size <= min(12, _PROFILE_COST / best.density.cost)
        if asked.intervals not in ("wald", "bootstrap") and is_affordable:
            yield [order[0]], {"kind": "profile", "level": asked.level}
        if order[0] in analysis.bootstraps:
            yield [order[0]], {"kind": "bootstrap", "replicates": analysis.bootstraps[order[0]]}
        if best.density.has_effects:
            yield [order[0]], {"kind": "estimates"}
    if not drawn or "groups" in plot or plot.get("kind") not in (None, *OF_DATA):
        return
    if (groups := groups_in(first := fits[together[0][0]])) is not None and not shows_each_group(first):
        own = {name: value for name, value in plot.items() if name not in ("size", "title")}
        for start in range(0, len(groups), _GROUPS_A_PAGE):
            keys = [*map(groups.key, range(start, min(start + _GROUPS_A_PAGE, len(groups))))]
            yield together[0], own | {"groups": keys}


def _figures(analysis: Analysis, order: Sequence[str], plot: Mapping[str, Any], gallery: Gallery) -> Iterator[Image]:
    from likelier.report.plots.figures import draw
    from likelier.report.plots.panels import MOST_PANELS

    for names, wanted in _wanted(analysis, order, plot):
        if gallery.panels >= MOST_PANELS:
            gallery.notes.append(
                f"The page stops after {gallery.panels} panels. Draw further groups with plot(groups=…)."
            )
            return
        options = {"kind": None, **wanted, "labels": gallery.style.labels}
        figure = partial(draw, fits={name: analysis.fits[name] for name in names}, **options)
        which = f"For {listing(names)}. " * (len(names) < len(order))
        if image := gallery.image(options["kind"] or ("groups'" if "groups" in options else "first"), figure, which):
            yield image


def provenance(analysis: Analysis, used: Collection[str], notes: Iterable[str]) -> Iterator[tuple[str, str]]:
    if files := files_of(analysis.fits):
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
