"""`likelier sample`"""

import warnings
from typing import Annotated, Any

import likelier as lk
from likelier.cli.asking import Asking
from likelier.cli.flags import Flag
from likelier.cli.inputs import DataFiles, Models, Reading, Weights, headers
from likelier.cli.running import Running
from likelier.cli.sampled import WRITTEN, OfPosterior, show_posterior
from likelier.cli.writing import Writing
from likelier.errors import FitWarning, ModelError
from likelier.report.askable import OF_POSTERIORS


def command(
    files: DataFiles,
    models: Models,
    *,
    by: Annotated[list[str] | None, Flag("Sample each group apart. Repeatable.", "COLUMN")] = None,
    weights: Weights = None,
    draws: Annotated[int | None, Flag("How many to keep; 4000 by default.", "N")] = None,
    own: OfPosterior,
    asking: Annotated[Asking, OF_POSTERIORS],
    writing: Annotated[Writing, WRITTEN],
    reading: Reading,
    running: Running,
) -> None:
    """Draw from a model's posterior.

    likelier sample recall.csv -m "correct ~ binomial(n, w1 * t^-w2); 0 < w1 < 1; prior w2 ~ normal(0, 1)"
    likelier sample data/*.csv -m retention.power --by file --save posterior.json --report out.html
    """
    writing.check()
    table = reading.table(files)
    first, *others = models.named(table)
    if others:
        raise ModelError(f"likelier sample takes one model, and -m gives {len(others) + 1}. Sample each apart.")
    writing.check(table)
    own.check(asking, writing)
    asking.requests(1, running.seed)
    options: dict[str, Any] = {"by": headers(by, table.names) or None, "weights": weights, "seed": running.seed}
    options |= {} if draws is None else {"draws": draws}
    # The summary begins with the verdict.
    with running.executor() as executor, warnings.catch_warnings(action="ignore", category=FitWarning):
        post = lk.sample(first.text, table, executor=executor, **options)
    show_posterior(post, first.name, asking, writing, own, running.seed)
