"""`likelier fit`"""

from typing import TYPE_CHECKING, Annotated, Any

from likelier.cli.asking import Asking
from likelier.cli.flags import Flag
from likelier.cli.inputs import DataFiles, Models, Named, Reading, Weights, headers, numbers_by_name
from likelier.cli.running import Running
from likelier.cli.writing import Writing
from likelier.errors import LikelierError, ModelError, listing, message_of

if TYPE_CHECKING:
    from likelier.tables import Table

_SEARCHES: dict[str, bool | str] = {"on": True, "off": False, "anneal": "anneal"}


def command(
    files: DataFiles,
    models: Models,
    *,
    method: Annotated[
        str | None,
        Flag(
            "Maximum likelihood; least squares; REML; the posterior mode, the default with a prior.", "mle|lse|reml|map"
        ),
    ] = None,
    integration: Annotated[str | None, Flag("How random effects are integrated out.", "auto|laplace")] = None,
    by: Annotated[list[str] | None, Flag("Fit each group apart. Repeatable.", "COLUMN")] = None,
    weights: Weights = None,
    start: Annotated[list[str] | None, Flag("A start to try besides the search's.", "A=1,B=2")] = None,
    search: Annotated[str, Flag("With off, only --start is used.", choices=tuple(_SEARCHES))] = "on",
    asking: Asking,
    writing: Writing,
    reading: Reading,
    running: Running,
) -> None:
    """Fit models to a table, and compare them.

    likelier fit recall.csv -m "correct ~ binomial(n, w1 * t^-w2)"
    likelier fit data/*.csv -m 'retention.*' --by file --report out.html
    """
    from likelier.cli.output import show
    from likelier.report.analysis import Analysis
    from likelier.selection.criteria import OF_POSTERIORS

    starts = numbers_by_name(start, "--start")
    writing.check()
    table = reading.table(files)
    named = models.named(table)
    writing.check(table)
    requests = asking.requests(len(named), running.seed)
    keys = headers(by, table.names)
    options = {
        "method": method or ("map" if requests.criterion in OF_POSTERIORS else None),
        "integration": integration,
        "by": keys or None,
        "weights": weights,
        "search": _SEARCHES[search],
    }
    with running.executor() as executor:
        fits, skipped = _fit_each(named, table, starts, options | {"seed": running.seed, "executor": executor})
        analysis = Analysis(fits, requests.for_report(fits) if writing.report else requests, executor, skipped).run()
    show(analysis, writing)


def _fit_each(
    named: list[Named], table: "Table", starts: dict[str, float], options: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The fits, and a note on each model of a pattern that the data do not suit."""
    from likelier.api.fitting import fit_quietly
    from likelier.language.binding import bind
    from likelier.parallel import run_blocks
    from likelier.report.text import first_line

    unused = set(starts)

    def fit_one(model: Named) -> Any:
        try:
            start = starts
            if len(named) > 1 and starts:
                structure = bind(model.text, table)
                own = [structure.variables[symbol] for symbol in structure.parameters]
                start = {name: x for name, x in starts.items() if any(name in (one.name, one.label) for one in own)}
            unused.difference_update(start)
            return fit_quietly(model.text, table, start=start or None, **options)._fitted
        except LikelierError as error:
            if model.from_pattern:
                return error
            raise type(error)(f"{model.name}: " * (len(named) > 1) + message_of(error)) from None

    results = dict(zip((one.name for one in named), run_blocks(fit_one, named, "Fitting models"), strict=True))
    errors = {name: result for name, result in results.items() if isinstance(result, LikelierError)}
    if len(errors) == len(results):
        raise next(iter(errors.values()))
    if unused:
        raise ModelError(f"--start names {listing(sorted(unused))}, which none of the models has as a parameter.")
    skipped = [f"{name} could not be fitted. " + first_line(x) for name, x in errors.items()]
    return {name: result for name, result in results.items() if name not in errors}, skipped
