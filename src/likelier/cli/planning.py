"""The flags that the planning commands share."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import likelier as lk
from likelier.cli.flags import Flag
from likelier.cli.inputs import Models, Reading, assignments, labelled, split
from likelier.cli.running import Running
from likelier.cli.writing import AsJson, Figure, check_paths, present
from likelier.errors import DataError, ModelError, listing

if TYPE_CHECKING:
    from likelier.api.planned import Planned
    from likelier.tables import Table

_FOR_ONE_MODEL = re.compile(r"\s*([^=:]+):\s+(.*)")
CRITERIA = "aic|aicc|bic|fia|cv|loglik"
TrueValues = Annotated[
    list[str] | None,
    Flag(
        "True values and ranges, or a file of them: a table, or fits from --save. 'NAME: …' is for one model. "
        "By default the estimates from the design's responses.",
        "A=1,B=0:2",
    ),
]
DataSets = Annotated[int, Flag("How many data sets to simulate.", "N", names=("-n", "--data-sets"))]
Folds = Annotated[str | None, Flag("The folds of --criterion cv.", "FOLDS|loo")]


class Designing(NamedTuple):
    """design"""

    file: Annotated[str | None, Flag("A table of predictors and numbers of trials.", "FILE", positional=True)] = None
    column: Annotated[
        list[str] | None, Flag("A column of the design, beside or in place of FILE's. Repeatable.", "T=1,3,6")
    ] = None
    rows: Annotated[int | None, Flag("The number of rows, for a design without FILE.", "N")] = None
    weights: Annotated[str | None, Flag("A column of frequencies.", "COLUMN")] = None

    def table(self, reading: Reading) -> "Table":
        from likelier.inference.options import checked_count
        from likelier.tables import as_table

        columns: dict[str, Any] = {}
        for name, text in (_assignment(entry, "--column", "t=1,3,6") for entry in self.column or ()):
            cells = [_cell(item) for item in split([text])]
            columns[name] = cells if len(cells) > 1 else cells[0]
        if self.file is not None:
            if self.rows is not None:
                raise DataError("--rows is for a design without a file.")
            return reading.table([self.file]).with_columns(columns)
        if self.rows is None and not columns:
            raise DataError("Give a design: a file, or its columns, as in --column t=1,3,6 --column n=100.")
        lengths = [len(x) for x in columns.values() if isinstance(x, list)]
        rows = checked_count("--rows", max(lengths, default=1) if self.rows is None else self.rows, 1, 1_000_000)
        # A list that is shorter than the design runs through again.
        cycled = {name: (x * (rows // len(x)) if isinstance(x, list) else x) for name, x in columns.items()}
        if any(rows % length for length in lengths):
            raise DataError(f"Columns of {listing(lengths)} values do not fill {rows} rows evenly.")
        return as_table({"row": range(1, rows + 1), **cycled})


class Showing(NamedTuple):
    """output"""

    as_json: AsJson = False
    table: Annotated[str | None, Flag("Write the table: .csv, .md, .tex or .txt.", "OUT.csv", means=(".table",))] = None
    plot: Figure = None
    plot_kind: Annotated[
        str | None, Flag("Another figure, such as tradeoffs or inversion.", "KIND", means=("plot.kind",))
    ] = None

    def check(self) -> None:
        if self.plot_kind and not self.plot:
            raise ModelError("--plot-kind needs --plot.")
        check_paths(self, "table", "plot")

    def write(self, result: "Planned") -> None:
        if self.table:
            lk.export(result.table, self.table)
        if self.plot:
            from likelier.report.plots.canvas import Canvas, save_figure
            from likelier.report.plots.planning import draw

            save_figure(draw(Canvas(), result._summary, self.plot_kind), self.plot)


class Study(NamedTuple):
    """All that the planning commands share."""

    models: Models
    designing: Designing
    showing: Showing
    reading: Reading
    running: Running

    def read(self, truth: Sequence[str] | None = None) -> tuple[dict[str, str], "Table", dict[str, Any]]:
        """The models' texts by name, the design, and the truth by model."""
        self.showing.check()
        table = self.designing.table(self.reading)
        texts = {one.name: one.text for one in self.models.named(table)}
        truths = _truths([labelled(entry, _FOR_ONE_MODEL) for entry in truth or ()], texts, table)
        # Only now is it known which files are inputs.
        self.showing.check()
        return texts, table, truths

    def run(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with self.running.executor() as executor:
            return call(
                *arguments, **options, weights=self.designing.weights, seed=self.running.seed, executor=executor
            )

    def show(self, result: "Planned") -> None:
        summary, as_json = result._summary, self.showing.as_json
        document = {"likelier": lk.__version__, **summary.numbers, **summary.tables, "notes": summary.notes}
        present(partial(self.showing.write, result), lambda: document if as_json else result, as_json)


def _truths(entries: Sequence[tuple[str, str]], texts: dict[str, str], table: "Table") -> dict[str, Any]:
    """By model. Values without a model's name go to each model that has such a parameter."""
    from likelier.selection.candidate import Candidate

    found: dict[str, Any] = {}
    for label, text in sorted(entries, key=lambda entry: bool(entry[0])):
        if label and label not in texts:
            raise ModelError(f"--truth names {label}, but the models are {listing(texts)}.")
        names = [label] if label else list(texts)
        if os.path.exists(text) or "=" not in text:
            found |= _from_file(text, names)
            continue
        for key, value in (_assignment(x, "--truth", "w1=0.9,w2=0.1:0.4") for x in assignments([text])):
            owners = [x for x in names if key in Candidate(texts[x], table).spellings]
            for name in owners or names:
                earlier = found[name] if isinstance(found.get(name), dict) else {}
                found[name] = earlier | {key: span(value, "--truth")}
    return found


def _from_file(path: str, names: Sequence[str]) -> dict[str, Any]:
    from likelier.api.results import result_of
    from likelier.report.saved import read_saved

    if not path.lower().endswith(".json"):
        return dict.fromkeys(names, lk.read(path))
    fits = {name: result_of(fitted) for name, fitted in read_saved(path)[0].items()}
    if len(fits) == 1 == len(names):
        return dict(zip(names, fits.values(), strict=True))
    if not (shared := [name for name in names if name in fits]):
        raise ModelError(f"{path} holds fits of {listing(fits)}, and none of {listing(names, 'or')}.")
    return {name: fits[name] for name in shared}


def _assignment(entry: str, flag: str, example: str) -> tuple[str, str]:
    name, _, value = entry.partition("=")
    if not name.strip() or not value.strip():
        raise ModelError(f"{flag} has {entry!r}, but takes names with values, as in {flag} {example}.")
    return name.strip(), value


def _cell(text: str) -> int | float | str:
    from likelier.tables.spelling import as_number

    number = as_number(text)
    return text if number is None else int(number) if abs(number) < 2**53 and number.is_integer() else number


def span(text: str, flag: str) -> tuple[float, ...] | list[float]:
    """A range from "low:high", or a list of numbers."""
    try:
        return tuple(map(float, text.split(":"))) if ":" in text else list(map(float, text.split(",")))
    except ValueError:
        raise ModelError(f"{flag} has {text!r}, where a number or a range such as 0.1:0.4 is needed.") from None


def spans_by_name(entries: Sequence[str] | None, flag: str) -> dict[str, Any]:
    return {name: span(text, flag) for name, text in (_assignment(x, flag, "t=1:30") for x in entries or ())}
