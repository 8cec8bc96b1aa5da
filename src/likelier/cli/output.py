"""Prints an analysis, and writes its files."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import likelier as lk
from likelier.api.analysis import Analysis, Requests, analyse, stacked
from likelier.api.saving import columns_used
from likelier.cli.results import Writing, present
from likelier.errors import ModelError
from likelier.report.tables import as_text
from likelier.report.text import printable, wrapped
from likelier.tables.sharing import shareable_notes

_STATISTICS = ("loglik", "loglik_kernel", "sse", "r2", "aic", "aicc", "bic", "nobs", "k")


def analysed(fits: Mapping[str, Any], requests: Requests, writing: Writing, executor: Any, **known: Any) -> Analysis:
    if writing.report:
        from likelier.api.reporting import with_default_intervals

        requests = with_default_intervals(fits, requests)
    return analyse(fits, requests, executor, **known)


def show(analysis: Analysis, writing: Writing) -> None:
    shown = _document if writing.as_json else _text
    present(partial(_write_files, analysis, writing), partial(shown, analysis), writing.as_json)


def _write_files(analysis: Analysis, writing: Writing) -> None:
    fits = analysis.fits
    plot: dict[str, Any] = {"kind": writing.plot_kind} | ({"x": writing.plot_x} if writing.plot_x else {})
    if writing.save:
        from likelier.api.saving import save

        kept = writing.kept([fit._fitted.setup.table for fit in fits.values()])
        save(fits, writing.save, analysis.comparison, kept)
    if writing.table:
        lk.export(analysis.all_estimates(), writing.table)
    if writing.predictions:
        lk.export(stacked({name: fit.predict() for name, fit in fits.items()}), writing.predictions)
    if writing.comparison:
        if analysis.comparison is None:
            raise ModelError(f"{writing.comparison} was not written, because there is no comparison.")
        lk.export(analysis.overall[0].table, writing.comparison)
    if writing.report:
        from likelier.api.reporting import write_report

        write_report(analysis, writing.report, **plot)
    if writing.plot:
        from likelier.api.figures import figure_of
        from likelier.report.plots.canvas import Canvas, save_figure

        if writing.plot_kind == "bootstrap" and len(analysis.bootstraps) == 1:
            (plot["replicates"],) = analysis.bootstraps.values()
        save_figure(figure_of(fits, canvas=Canvas(), **plot).figure, writing.plot)


def _text(analysis: Analysis) -> str:
    blocks = []
    for name, fit in analysis.fits.items():
        blocks += [f"{printable(name)}\n{'=' * len(name)}"] * (len(analysis.fits) > 1)
        blocks += [fit.summary(), *map(as_text, analysis.findings[name])]
    blocks += ["Comparison\n=========="] * bool(analysis.overall)
    blocks += map(as_text, analysis.overall)
    blocks += [printable("\n".join(wrapped([note]))) for note in analysis.notes]
    return "\n\n".join(blocks)


def _document(analysis: Analysis) -> dict[str, Any]:
    table = next(iter(analysis.fits.values()))._fitted.setup.table
    notes = shareable_notes(table, columns_used(analysis.fits.values(), analysis.comparison))
    document: dict[str, Any] = {
        "likelier": lk.__version__,
        "data": {"rows": len(table), "notes": list(filter(None, map(notes.get, table.notes)))},
        "fits": [_fit_document(analysis, name) for name in analysis.fits],
        **{finding.key: finding.table for finding in analysis.overall},
        "notes": [*analysis.notes, *(note for finding in analysis.overall for note in finding.notes)],
    }
    if comparison := analysis.comparison:
        document |= {"comparison": comparison.table, "criterion": comparison.criterion, "best": comparison.best}
    return document


def _fit_document(analysis: Analysis, name: str) -> dict[str, Any]:
    fit, findings = analysis.fits[name], analysis.findings[name]
    document: dict[str, Any] = {"name": name, "model": fit.model, "method": fit.method}
    if isinstance(fit, lk.Fit):
        document |= {key: getattr(fit, key) for key in ("status", "flagged", "params", "se", *_STATISTICS)}
    else:
        document |= {"by": fit.by, "k": fit.k, "groups": fit.table}
    if fit.integration is not None:
        document["effects"] = fit.effects
    document["unscored"] = {cause: len(rows) for cause, rows in fit._fitted.setup.unscored._asdict().items()}
    document["notes"] = [*fit.notes, *(note for finding in findings for note in finding.notes)]
    return document | {finding.key: finding.table for finding in findings}
