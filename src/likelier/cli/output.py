"""Prints an analysis, and writes its files."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import likelier
from likelier.api.analysis import Analysis, Requests, analyse
from likelier.api.ranking import Ranking
from likelier.api.result import Fit
from likelier.api.saving import columns_used
from likelier.cli.results import Writing
from likelier.cli.wording import in_flags
from likelier.errors import LikelierError, ModelError
from likelier.report.findings import Finding, finding_text, json_ready
from likelier.report.summary import printable, wrapped
from likelier.tables.sharing import shareable_notes

_STATISTICS = ("loglik", "loglik_kernel", "sse", "r2", "aic", "aicc", "bic", "nobs", "k")


def analysed(
    fits: Mapping[str, Any],
    requests: Requests,
    writing: Writing,
    executor: Any,
    notes: list[str],
    ranking: Ranking | None = None,
) -> Analysis:
    """`ranking` is that of saved fits. It holds unless the requests name another."""
    if writing.report:
        from likelier.api.reporting import with_default_intervals

        requests = with_default_intervals(fits, requests)
    return analyse(fits, requests, executor, notes, ranking=ranking)


def present(analysis: Analysis, writing: Writing) -> None:
    # Files come first, so that a reader who closes the pipe loses none; and one that fails loses no results.
    failure = None
    try:
        _write_files(analysis, writing)
    except LikelierError as error:
        failure = error
    print(json.dumps(_document(analysis), indent=2, allow_nan=False) if writing.as_json else _text(analysis))
    if failure:
        raise failure


def _write_files(analysis: Analysis, writing: Writing) -> None:
    fits = analysis.fits
    plot: dict[str, Any] = {"kind": writing.plot_kind} | ({"x": writing.plot_x} if writing.plot_x else {})
    if writing.save:
        from likelier.api.saving import save

        kept = writing.kept([fit._fitted.setup.table for fit in fits.values()])
        save(fits, writing.save, analysis.comparison, kept)
    for path, table in _tables(analysis, writing):
        from likelier.api.exporting import export

        export(table, path)
    if writing.report:
        from likelier.api.reporting import write_report

        write_report(analysis, writing.report, **plot)
    if writing.plot:
        from likelier.api.figures import figure_of
        from likelier.report.plots.canvas import Canvas, save_figure

        if writing.plot_kind == "bootstrap" and len(analysis.bootstraps) == 1:
            (plot["replicates"],) = analysis.bootstraps.values()
        save_figure(figure_of(fits, canvas=Canvas(), **plot).figure, writing.plot)


def _tables(analysis: Analysis, writing: Writing) -> Iterator[tuple[str, Any]]:
    if writing.table:
        yield writing.table, analysis.all_estimates()
    if writing.predictions:
        from likelier.api.analysis import stacked

        yield writing.predictions, stacked({name: fit.predict() for name, fit in analysis.fits.items()})
    if writing.comparison:
        if analysis.comparison is None:
            raise ModelError(f"{writing.comparison} was not written, because there is no comparison.")
        yield writing.comparison, analysis.overall[0].table


def _text(analysis: Analysis) -> str:
    blocks = []
    for name, fit in analysis.fits.items():
        blocks += [f"{printable(name)}\n{'=' * len(name)}"] * (len(analysis.fits) > 1)
        blocks += [in_flags(fit.summary()), *(finding_text(_in_flags(one)) for one in analysis.findings[name])]
    blocks += ["Comparison\n=========="] * bool(analysis.overall)
    blocks += [finding_text(_in_flags(one)) for one in analysis.overall]
    blocks += [printable("\n".join(wrapped([in_flags(note)]))) for note in analysis.notes]
    return "\n\n".join(blocks)


def _in_flags(finding: Finding) -> Finding:
    return finding._replace(notes=tuple(map(in_flags, finding.notes)))


def _document(analysis: Analysis) -> Any:
    table = next(iter(analysis.fits.values()))._fitted.setup.table
    notes = shareable_notes(table, columns_used(analysis.fits.values(), analysis.comparison))
    document: dict[str, Any] = {
        "likelier": likelier.__version__,
        "data": {"rows": len(table), "notes": list(filter(None, map(notes.get, table.notes)))},
        "fits": [_fit_document(analysis, name) for name in analysis.fits],
        **{finding.key: finding.table for finding in analysis.overall},
        "notes": [*analysis.notes, *(note for finding in analysis.overall for note in finding.notes)],
    }
    if comparison := analysis.comparison:
        document |= {"comparison": comparison.table, "criterion": comparison.criterion, "best": comparison.best}
    return json_ready(document)


def _fit_document(analysis: Analysis, name: str) -> dict[str, Any]:
    fit, findings = analysis.fits[name], analysis.findings[name]
    document: dict[str, Any] = {"name": name, "model": fit.model, "method": fit.method}
    if isinstance(fit, Fit):
        document |= {key: getattr(fit, key) for key in ("status", "flagged", "params", "se", *_STATISTICS)}
    else:
        document |= {"by": fit.by, "k": fit.k, "groups": fit.table}
    if fit._fitted.setup.structure.effects:
        from likelier.api.effects import effects_table

        document["effects"] = effects_table(fit._fitted, fit._units)
    document["unscored"] = {cause: len(rows) for cause, rows in fit._fitted.setup.prepared.unscored._asdict().items()}
    document["notes"] = [*fit.notes, *(note for finding in findings for note in finding.notes)]
    return document | {finding.key: finding.table for finding in findings}
