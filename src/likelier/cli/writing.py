"""The flags that say where to put the results."""

import json
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from likelier.cli.flags import Flag
from likelier.cli.inputs import headers
from likelier.errors import ModelError

if TYPE_CHECKING:
    from likelier.tables import Table

_ENDINGS = re.compile(r".*\.(csv|tsv|xlsx?|sav|parquet)", re.IGNORECASE)
FILES = ("report", "plot", "table", "summary", "comparison", "predictions", "simulate", "save")
AsJson = Annotated[bool, Flag("Print the results as JSON, and nothing else.", names=("--json",))]
Figure = Annotated[str | None, Flag("Write a figure: .png, .pdf, .svg or .tif.", "OUT.png")]


class Writing(NamedTuple):
    """output"""

    as_json: AsJson = False
    report: Annotated[str | None, Flag("Write a page with tables, figures and a methods paragraph.", "OUT.html")] = None
    plot: Figure = None
    plot_kind: Annotated[
        str | None, Flag("Such as curve, distribution, rt, roc, residuals, profile or check.", "KIND")
    ] = None
    plot_x: Annotated[str | None, Flag("The horizontal axis of a curve.", "COLUMN", means=("plot.x",))] = None
    plot_by: Annotated[
        list[str] | None, Flag("Columns whose conditions are drawn apart.", "A,B", means=("plot.by",))
    ] = None
    plot_groups: Annotated[
        str | None, Flag("A panel for each group, their mean, or these groups.", "all|mean|A,B", means=("plot.groups",))
    ] = None
    plot_best: Annotated[
        str | None, Flag("Each trial's best option, for a learning curve.", "COLUMN", means=("plot.best",))
    ] = None
    plot_title: Annotated[str | None, Flag("The figure's title.", "TEXT")] = None
    plot_xlabel: Annotated[str | None, Flag("The label of its horizontal axis.", "TEXT")] = None
    plot_ylabel: Annotated[str | None, Flag("The label of its vertical axis.", "TEXT")] = None
    plot_label: Annotated[
        list[str] | None, Flag("Words for a column, level, model or parameter. Repeatable.", "NAME=TEXT")
    ] = None
    plot_size: Annotated[str | None, Flag("Its width and height in inches.", "3.5x2.8", means=("plot.size",))] = None
    table: Annotated[
        str | None, Flag("Write the estimates: .csv, .md, .tex or .txt.", "OUT.csv", means=(".table",))
    ] = None
    summary: Annotated[str | None, Flag("With --by, write the estimates' means and quartiles.", "OUT.tex")] = None
    comparison: Annotated[str | None, Flag("Write the comparison, in the same formats.", "OUT.csv")] = None
    predictions: Annotated[str | None, Flag("Write the rows with what each model expects there.", "OUT.csv")] = None
    simulate: Annotated[str | None, Flag("Write data that are drawn from each fit.", "OUT.csv")] = None
    save: Annotated[str | None, Flag("Save the fits, for `likelier show` or lk.load.", "OUT.json")] = None
    keep: Annotated[
        list[str] | None, Flag("Columns for --save to store besides those used. Repeatable.", "A,B|all")
    ] = None

    def kept(self, tables: Sequence["Table"]) -> set[str]:
        """The headers that --keep means."""
        from likelier.report.saved import columns_named

        known = {name for table in tables for name in table.names}
        return columns_named("all" if self.keep == ["all"] else headers(self.keep, known), tables)

    def figure(self, tables: Sequence["Table"] = ()) -> dict[str, Any]:
        """The options of `plot` that the flags give."""
        given = {name.removeprefix("plot_"): x for name, x in self._asdict().items() if name.startswith("plot_")}
        options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        if self.plot_by:
            options["by"] = headers(self.plot_by, {name for table in tables for name in table.names})
        if self.plot_groups is not None:
            # The parts of a key of several columns are joined by slashes.
            keys = [tuple(key.split("/")) if "/" in key else key for key in map(str.strip, self.plot_groups.split(","))]
            options["groups"] = {"all": True, "mean": False}.get(self.plot_groups, keys)
        if pairs := [text.partition("=") for text in options.pop("label", ())]:
            if lacking := [name for name, sign, _ in pairs if not sign]:
                raise ModelError(f'--plot-label is {lacking[0]!r}. Give a name and its words, as in "t=Delay (s)".')
            options["labels"] = {name.strip(): words.strip() for name, _, words in pairs}
        if self.plot_size is not None:
            if not (size := re.fullmatch(r"(\d+\.?\d*) *[x×,] *(\d+\.?\d*)", self.plot_size)):
                raise ModelError(f"--plot-size is {self.plot_size!r}. Give a width and a height in inches, as 3.5x2.8.")
            options["size"] = tuple(map(float, size.groups()))
        return options

    def check(self, *tables: "Table") -> None:
        """Before any work, and again once the inputs have been read."""
        if self.keep and not self.save:
            raise ModelError("--keep needs --save.")
        if self.keep and tables:
            self.kept(tables)
        if (options := self.figure(tables)) and not (self.plot or self.report):
            raise ModelError(f"--plot-{next(iter(options)).replace('labels', 'label')} needs --plot or --report.")
        check_paths(self, *FILES)


def check_paths(group: object, *flags: str) -> None:
    """That each of these flags, if given, names a file of its own, which can be written and destroys no input."""
    written: dict[str, str] = {}
    for flag, path in ((flag, path) for flag in flags if (path := getattr(group, flag)) is not None):
        from likelier.report.files import format_of, writable

        # Data are never read from JSON, and whether a saved fit may be replaced shows only on saving.
        target = writable(path, (lambda file: file.suffix == ".json") if flag == "save" else None)
        if (other := written.setdefault(os.path.realpath(target), flag)) != flag:
            raise ModelError(f"--{other} and --{flag.replace('_', '-')} both name {path}. Give each a file of its own.")
        if flag not in ("report", "save"):
            format_of(path, "figure" if flag == "plot" else "table")
        elif _ENDINGS.fullmatch(path):
            # As in "--report data/*.csv", where the shell hands over the first data file.
            ending = ".html" if flag == "report" else ".json"
            raise ModelError(f"--{flag} names {path}, which looks like a data file. End the name in {ending}.")


def present(write: Callable[[], None], result: Callable[[], object], as_json: bool) -> None:
    """Files come first, so that a reader who closes the pipe loses none; and one that fails loses no results."""
    from likelier.report.tables import json_ready

    try:
        write()
    finally:
        print(json.dumps(json_ready(result()), indent=2, allow_nan=False) if as_json else result())
