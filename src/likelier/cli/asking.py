"""The flags that say what to compute from fits."""

from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from likelier.cli.flags import Flag
from likelier.cli.inputs import numbers_by_name, whole_or_word
from likelier.errors import ModelError

if TYPE_CHECKING:
    from likelier.report.analysis import Requests


class Asking(NamedTuple):
    """inference"""

    intervals: Annotated[
        str | None,
        Flag(
            "Confidence intervals for the parameters.",
            choices=("profile", "wald", "bootstrap"),
            means=("confint.method",),
        ),
    ] = None
    level: Annotated[float, Flag("The level of all intervals; 0.95 by default.", "P")] = 0.95
    bootstrap: Annotated[int | None, Flag("Refit N bootstrap replicates.", "N")] = None
    resample: Annotated[
        str | None,
        Flag(
            "How the bootstrap draws its replicates.",
            choices=("parametric", "row", "cluster"),
            means=("bootstrap.kind",),
        ),
    ] = None
    robust: Annotated[bool, Flag("Sandwich standard errors.", means=("robust_se",))] = False
    cluster: Annotated[str | None, Flag("Rows that belong together, for --robust, --bootstrap and --cv.", "COLUMN")] = (
        None
    )
    gof: Annotated[bool, Flag("Test the goodness of fit.")] = False
    derive: Annotated[
        list[str] | None, Flag('A function of the parameters, as "log(2)/w2". Repeatable.', "EXPRESSION")
    ] = None
    at: Annotated[list[str] | None, Flag("Values of the columns that --derive uses.", "T=5")] = None
    criterion: Annotated[str | None, Flag("What ranks the models.", choices=("aic", "aicc", "bic", "fia", "cv"))] = None
    cv: Annotated[
        str | None, Flag("Cross-validate: by folds, by row, or by a column's levels.", "FOLDS|loo|COLUMN")
    ] = None
    lrt: Annotated[bool, Flag("Test each model against the next larger, which must contain it.")] = False

    def requests(self, models: int, seed: int) -> "Requests":
        """Checked here, so that a slip is not found only after a long fit."""
        from likelier.inference.options import checked_level
        from likelier.report.analysis import Requests

        folds = self.cv is not None and (self.cv.isdecimal() or self.cv == "loo")
        clustered = self.robust or folds or (self.bootstrap and self.resample in (None, "cluster"))
        needs = [
            *((f"--{x}", getattr(self, x), "two or more models", models > 1) for x in ("lrt", "cv", "criterion")),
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
            "cv": whole_or_word(self.cv),
        }
        return Requests(**self._asdict() | converted, seed=seed)
