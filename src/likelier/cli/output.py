"""Prints an analysis, and writes its files."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import likelier as lk
from likelier.api.results import result_of
from likelier.cli.writing import Writing, present
from likelier.errors import ModelError
from likelier.fitting.fitted import Fitted
from likelier.report import printed
from likelier.report.analysis import Analysis
from likelier.report.saved import columns_used, save
from likelier.report.tables import as_text, exported, format_for
from likelier.tables.sharing import shareable_notes

_DIGITS = 4
_STATISTICS = ("loglik", "loglik_kernel", "sse", "r2", "aic", "aicc", "bic", "nobs", "k")


def show(analysis: Analysis, writing: Writing) -> None:
    shown = _document if writing.as_json else _text
    present(partial(_write_files, analysis, writing), partial(shown, analysis), writing.as_json)


def _write_files(analysis: Analysis, writing: Writing) -> None:
    fits, compared = analysis.fits, analysis.compared
    plot = writing.figure([fitted.setup.table for fitted in fits.values()])
    if (is_check := writing.plot_kind == "check") and not analysis.checks:
        raise ModelError("--plot-kind check needs --check.")
    if writing.save:
        kept = writing.kept([fitted.setup.table for fitted in fits.values()])
        save(fits, compared, writing.save, kept)
    if writing.table:
        intervals = {name: own["intervals"].table for name, own in analysis.findings.items() if "intervals" in own}
        table = printed.estimates(fits, intervals, format_for(writing.table))
        exported(table, writing.table, None, _DIGITS, printed.own_names(*fits.values()))
    if writing.summary:
        exported(printed.summary(fits), writing.summary, None, _DIGITS, ())
    if writing.predictions:
        lk.export(printed.stacked({name: _predictions(analysis, name) for name in fits}), writing.predictions)
    if writing.simulate:
        count, seed = analysis.requests.simulations, analysis.requests.seed
        drawn = {name: result_of(fitted).simulate(n=count, seed=seed) for name, fitted in fits.items()}
        lk.export(printed.stacked(drawn), writing.simulate)
    if writing.comparison:
        if compared is None:
            raise ModelError(f"{writing.comparison} was not written, because there is no comparison.")
        exported(printed.ranking(compared, format_for(writing.comparison)), writing.comparison, None, _DIGITS, ())
    if writing.report:
        from likelier.report.pages import write_report

        write_report(analysis, writing.report, **plot | ({"kind": None} if is_check else {}))
    if writing.plot:
        if writing.plot_kind == "bootstrap" and len(analysis.bootstraps) == 1:
            (plot["replicates"],) = analysis.bootstraps.values()
        write_figure(fits, analysis.checks, plot, writing.plot)


def write_figure(fits: Mapping[str, Fitted], checks: Mapping[str, Any], plot: dict[str, Any], path: str) -> None:
    from likelier.report.plots.canvas import Canvas, save_figure
    from likelier.report.plots.checks import figure_of_checks
    from likelier.report.plots.figures import draw

    canvas, kind = Canvas(), plot.pop("kind", None)
    save_figure(figure_of_checks(canvas, checks, **plot) if kind == "check" else draw(canvas, fits, kind, **plot), path)


def _predictions(analysis: Analysis, name: str) -> Any:
    """With any values and prediction intervals that were asked for."""
    fitted, found = analysis.fits[name], analysis.unabridged.get(name, {}).get("predictions")
    if found is None:
        return result_of(fitted).predict()
    return fitted.setup.table.with_columns({x: found.table[x].to_numpy() for x in found.table.columns}).to_pandas()


def _text(analysis: Analysis) -> str:
    parts: list[Any] = []
    for name, fitted in analysis.fits.items():
        parts += [f"{name}\n{'=' * len(name)}"] * (len(analysis.fits) > 1)
        parts += [result_of(fitted).summary(), *analysis.findings[name].values()]
        parts.append([printed.misfit(fitted, analysis.findings[name].get("gof"))])
    parts += ["Comparison\n=========="] * bool(analysis.overall)
    return as_text(*parts, *analysis.overall, *([note] for note in analysis.notes))


def heading(fits: Mapping[str, Fitted], compared: Any) -> dict[str, Any]:
    """How every JSON document begins."""
    table = next(iter(fits.values())).setup.table
    notes = shareable_notes(table, columns_used(fits, compared))
    data = {"rows": len(table), "notes": list(filter(None, map(notes.get, table.notes)))}
    return {"likelier": lk.__version__, "data": data}


def _document(analysis: Analysis) -> dict[str, Any]:
    document: dict[str, Any] = {
        **heading(analysis.fits, compared := analysis.compared),
        "fits": [_fit_document(analysis, name) for name in analysis.fits],
        **{finding.key: finding.table for finding in analysis.overall},
        "notes": [*analysis.notes, *(note for finding in analysis.overall for note in finding.notes)],
    }
    if compared:
        document |= {
            "comparison": compared.table,
            "criterion": compared.ranking.criterion,
            "best": next(iter(compared.fits)),
        }
    return document


def _fit_document(analysis: Analysis, name: str) -> dict[str, Any]:
    fit, whole = result_of(analysis.fits[name]), analysis.unabridged.get(name, {})
    findings = (analysis.findings[name] | whole).values()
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
