"""`likelier optimize-design`"""

from typing import Annotated

import likelier as lk
from likelier.cli.flags import Flag
from likelier.cli.planning import DataSets, Study, TrueValues, spans_by_name


def command(
    study: Study,
    truth: TrueValues = None,
    vary: Annotated[list[str] | None, Flag("A column to choose, in a range or a list. Repeatable.", "T=1:30")] = None,
    quantity: Annotated[str | None, Flag("For one model, what to estimate best; else all.", "EXPRESSION")] = None,
    trials: Annotated[int | None, Flag("The number of trials in all, if not the design's own.", "N")] = None,
    criterion: Annotated[str, Flag("For several models, what measures the gain.", "aic|aicc|bic|fia|loglik")] = "aic",
    n: DataSets = 2000,
) -> None:
    """Choose conditions and share out trials, for precise estimates or to tell models apart.

    likelier optimize-design murdock1961 -m retention.power -m retention.exponential --vary t=1:60 --trials 60
    """
    texts, design, truths = study.read(truth)
    options = {"vary": spans_by_name(vary, "--vary"), "quantity": quantity, "trials": trials, "criterion": criterion}
    study.show(study.run(lk.optimize_design, texts, design, truths or None, n=n, **options))
