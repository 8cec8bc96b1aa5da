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
            choices=("auto", "profile", "wald", "bootstrap"),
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
    at: Annotated[list[str] | None, Flag("Values of the columns that --derive, --means and --test use.", "T=5")] = None
    criterion: Annotated[
        str | None, Flag("What ranks the models.", choices=("aic", "aicc", "bic", "fia", "cv", "evidence", "loo"))
    ] = None
    draws: Annotated[int | None, Flag("From each posterior, for --criterion evidence or loo.", "N")] = None
    cv: Annotated[
        str | None, Flag("Cross-validate: by folds, by row, or by a column's levels.", "FOLDS|loo|COLUMN")
    ] = None
    lrt: Annotated[bool, Flag("Test each model against the next larger, which must contain it.")] = False
    tests: Annotated[bool, Flag("Test each term of linear(…), or else each parameter.")] = False
    means: Annotated[
        list[str] | None, Flag('Marginal means and their pairs, as for "tension | wool". Repeatable.', "FACTORS")
    ] = None
    means_of: Annotated[str | None, Flag("The predictor or definition for --means.", "NAME", means=("means.of",))] = (
        None
    )
    adjust: Annotated[
        str | None, Flag("For the pairs of --means.", choices=("holm", "tukey", "bonferroni", "fdr", "none"))
    ] = None
    test: Annotated[list[str] | None, Flag("Test this across the groups of --by. Repeatable.", "EXPRESSION")] = None
    between: Annotated[str | None, Flag("For --test, what divides the participants.", "COLUMN")] = None
    within: Annotated[str | None, Flag("For --test, a column of --by that varies within them.", "COLUMN")] = None
    values: Annotated[
        list[str] | None, Flag("A state, a definition or an expression, row by row. Repeatable.", "EXPRESSION")
    ] = None
    prediction_intervals: Annotated[bool, Flag("For a new observation at each row.")] = False
    individual: Annotated[
        list[str] | None, Flag("A definition's value for each group, with its interval. Repeatable.", "EXPRESSION")
    ] = None
    influence: Annotated[
        str | None, Flag("How far each row, or each level, moves the estimates.", "row|COLUMN", means=("influence.by",))
    ] = None
    check: Annotated[
        list[str] | None, Flag("Hold this against simulations from the fit. Repeatable.", "EXPRESSION")
    ] = None
    check_by: Annotated[
        list[str] | None, Flag("What divides the rows for --check. Repeatable.", "EXPRESSION", means=("check.by",))
    ] = None
    check_statistic: Annotated[
        str | None,
        Flag(
            "mean, sd, sum, count, median, quantiles, or shares such as 0.25,0.75.", "NAME", means=("check.statistic",)
        ),
    ] = None
    check_bins: Annotated[
        str | None,
        Flag("For the first --check-by: a number of bins, or their edges.", "N|A,B,…", means=("check.bins",)),
    ] = None
    simulations: Annotated[int | None, Flag("How many data sets to simulate.", "N", means=("check.n",))] = None

    def requests(self, models: int, seed: int) -> "Requests":
        """Checked here, so that a slip is not found only after a long fit."""
        from likelier.inference.options import checked_level
        from likelier.report.analysis import Requests

        folds = self.cv is not None and (self.cv.isdecimal() or self.cv == "loo")
        clustered = (
            self.robust or folds or self.criterion == "loo" or (self.bootstrap and self.resample in (None, "cluster"))
        )
        needs = [
            *(
                (f"--{x}", getattr(self, x), "two or more models", models > 1)
                for x in ("lrt", "cv", "criterion", "draws")
            ),
            ("--resample", self.resample, "--bootstrap N", self.bootstrap is not None),
            *(
                (f"--check-{x}", getattr(self, f"check_{x}"), "--check", self.check)
                for x in ("by", "statistic", "bins")
            ),
            ("--at", self.at, "--derive, --means or --test", self.derive or self.means or self.test),
            ("--means-of", self.means_of, "--means", self.means),
            ("--adjust", self.adjust, "--means", self.means),
            *((f"--{x}", getattr(self, x), "--test", self.test) for x in ("between", "within")),
            ("--cluster", self.cluster, "--robust, --bootstrap N, --cv FOLDS or --criterion loo", clustered),
        ]
        for flag, given, partner, present in needs:
            if given and not present:
                raise ModelError(f"{flag} needs {partner}.")
        converted: dict[str, Any] = {
            "level": checked_level(self.level),
            "derive": self.derive or (),
            "at": numbers_by_name(self.at, "--at") or None,
            "cv": whole_or_word(self.cv),
            **{
                name: getattr(self, name) or ()
                for name in ("means", "test", "values", "individual", "check", "check_by")
            },
            "adjust": self.adjust or "holm",
            "influence": self.influence or False,
            "check_statistic": _numbers_or_word(self.check_statistic or "mean"),
            "check_bins": _numbers_or_word(whole_or_word(self.check_bins)),
        }
        return Requests(**self._asdict() | converted, seed=seed)


def _numbers_or_word(given: Any) -> Any:
    try:
        return [float(part) for part in given.split(",")] if isinstance(given, str) else given
    except ValueError:
        return given
