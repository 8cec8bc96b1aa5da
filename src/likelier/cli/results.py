"""The options that say what to compute from fits and where to put it."""

import os
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from likelier.cli.models import numbers_by_name
from likelier.cli.options import Option
from likelier.cli.reading import split
from likelier.errors import ModelError

if TYPE_CHECKING:
    from likelier.api.analysis import Requests
    from likelier.tables import Table

_ENDINGS = re.compile(r".*\.(csv|tsv|xlsx?|sav|parquet)", re.IGNORECASE)


def headers(entries: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The columns that an option lists. A header may itself hold a comma."""
    return [name for entry in entries or () for name in ([entry] if entry in known else split([entry]))]


class Asking(NamedTuple):
    """inference"""

    intervals: Annotated[str | None, Option("Confidence intervals for the parameters.", "profile|wald|bootstrap")] = (
        None
    )
    level: Annotated[float, Option("The level of all intervals; 0.95 by default.", "P")] = 0.95
    bootstrap: Annotated[int | None, Option("Refit N bootstrap replicates.", "N")] = None
    resample: Annotated[str | None, Option("How the bootstrap draws its replicates.", "parametric|row|cluster")] = None
    robust: Annotated[bool, Option("Sandwich standard errors.")] = False
    cluster: Annotated[
        str | None, Option("Rows that belong together, for --robust, --bootstrap and --cv.", "COLUMN")
    ] = None
    gof: Annotated[bool, Option("Test the goodness of fit.")] = False
    derive: Annotated[
        list[str] | None, Option('A function of the parameters, as "log(2)/w2". Repeatable.', "EXPRESSION")
    ] = None
    at: Annotated[list[str] | None, Option("Values of the columns that --derive uses.", "T=5")] = None
    criterion: Annotated[str | None, Option("What ranks the models.", "aic|aicc|bic|fia|cv")] = None
    cv: Annotated[
        str | None,
        Option("Cross-validate: by folds, by row, or by a column's levels.", "FOLDS|loo|COLUMN"),
    ] = None
    lrt: Annotated[bool, Option("Test each model against the next larger, which must contain it.")] = False

    def requests(self, models: int, seed: int) -> "Requests":
        """Checked here, so that a slip is not found only after a long fit."""
        from likelier.api.analysis import Requests
        from likelier.inference.options import checked_choice, checked_level

        choices = {
            "intervals": ("profile", "wald", "bootstrap"),
            "resample": ("parametric", "row", "cluster"),
            "criterion": ("aic", "aicc", "bic", "fia", "cv"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) is not None:
                checked_choice(f"--{name}", value, allowed)
        folds = self.cv is not None and (self.cv.isdecimal() or self.cv == "loo")
        clustered = self.robust or folds or (self.bootstrap and self.resample in (None, "cluster"))
        needs = [
            *(
                (f"--{name}", getattr(self, name), "two or more models", models > 1)
                for name in ("lrt", "cv", "criterion")
            ),
            ("--resample", self.resample, "--bootstrap N", self.bootstrap is not None),
            ("--at", self.at, "--derive", self.derive),
            ("--cluster", self.cluster, "--robust, --bootstrap N or --cv FOLDS", clustered),
        ]
        for flag, given, partner, present in needs:
            if given and not present:
                raise ModelError(f"{flag} needs {partner}.")
        converted: dict[str, Any] = {
            "level": checked_level(self.level),
            "derive": self.derive or (),
            "at": numbers_by_name(self.at, "--at") or None,
            "cv": int(self.cv) if self.cv and self.cv.isdecimal() else self.cv,
        }
        return Requests(**self._asdict() | converted, seed=seed)


class Writing(NamedTuple):
    """output"""

    as_json: Annotated[bool, Option("Print the results as JSON, and nothing else.", flags=("--json",))] = False
    report: Annotated[str | None, Option("Write a page with tables, figures and a methods paragraph.", "OUT.html")] = (
        None
    )
    plot: Annotated[str | None, Option("Write a figure: .png, .pdf, .svg or .tif.", "OUT.png")] = None
    plot_kind: Annotated[str | None, Option("Such as curve, distribution, rt, roc, residuals or profile.", "KIND")] = (
        None
    )
    plot_x: Annotated[str | None, Option("The horizontal axis of a curve.", "COLUMN")] = None
    table: Annotated[str | None, Option("Write the estimates: .csv, .md, .tex or .txt.", "OUT.csv")] = None
    comparison: Annotated[str | None, Option("Write the comparison, in the same formats.", "OUT.csv")] = None
    predictions: Annotated[str | None, Option("Write the rows with what each model expects there.", "OUT.csv")] = None
    save: Annotated[str | None, Option("Save the fits, for `likelier show` or lk.load.", "OUT.json")] = None
    keep: Annotated[
        list[str] | None, Option("Columns for --save to store besides those used. Repeatable.", "A,B|all")
    ] = None

    def kept(self, tables: Sequence["Table"]) -> set[str]:
        """The headers that --keep means."""
        from likelier.api.saving import columns_named

        known = {name for table in tables for name in table.names}
        return columns_named("all" if self.keep == ["all"] else headers(self.keep, known), tables)

    def check(self, *tables: "Table") -> None:
        """Before any work, and again once the inputs have been read."""
        if self.keep and not self.save:
            raise ModelError("--keep needs --save.")
        if self.keep and tables:
            self.kept(tables)
        flags = ("report", "plot", "table", "comparison", "predictions", "save")
        paths = {flag: path for flag in flags if (path := getattr(self, flag)) is not None}
        if (self.plot_kind or self.plot_x) and not (self.plot or self.report):
            raise ModelError("--plot-kind and --plot-x need --plot or --report.")
        written: dict[str, str] = {}
        for flag, path in paths.items():
            from likelier.report.export import format_of
            from likelier.report.files import figure_format, writable

            # Data are never read from JSON, and whether a saved fit may be replaced shows only on saving.
            target = writable(path, (lambda file: file.suffix == ".json") if flag == "save" else None)
            if (other := written.setdefault(os.path.realpath(target), flag)) != flag:
                raise ModelError(f"--{other} and --{flag} both name {path}. Give each a file of its own.")
            if flag not in ("report", "save"):
                (figure_format if flag == "plot" else format_of)(path)
            elif _ENDINGS.fullmatch(path):
                # As in "--report data/*.csv", where the shell hands over the first data file.
                ending = ".html" if flag == "report" else ".json"
                raise ModelError(f"--{flag} names {path}, which looks like a data file. End the name in {ending}.")
