"""`likelier power`"""

from typing import Annotated, Any

import likelier as lk
from likelier.cli.flags import Flag
from likelier.cli.inputs import split, whole_or_word
from likelier.cli.planning import CRITERIA, DataSets, Folds, Study, TrueValues
from likelier.errors import ModelError


def command(
    study: Study,
    truth: TrueValues = None,
    n: DataSets = 1000,
    trials: Annotated[
        list[str] | None, Flag("Numbers of trials in all, or with random effects for each participant.", "N,…|auto")
    ] = None,
    participants: Annotated[
        list[str] | None, Flag("Numbers of participants, fitted apart unless there are random effects.", "N,…|auto")
    ] = None,
    subject: Annotated[
        str | None, Flag("The participants, if random effects are by several columns.", "COLUMN")
    ] = None,
    within: Annotated[bool, Flag("Every participant runs all the conditions that are compared.")] = False,
    target: Annotated[float, Flag("The power to reach; 0.8 by default.", "P")] = 0.8,
    alpha: Annotated[float, Flag("The level of the test; 0.05 by default.", "P")] = 0.05,
    criterion: Annotated[str, Flag("The test, by default, or what chooses.", f"lrt|{CRITERIA}")] = "lrt",
    cv: Folds = None,
    null_distribution: Annotated[
        str,
        Flag(
            "Where the test's critical value comes from.", "auto|chi2|bootstrap", means=("lrt.method", "power.method")
        ),
    ] = "auto",
) -> None:
    """Find the power of a test or of a choice, and the size of study that it needs.

    The last model is the true one, and the others are the null or the rivals. Without sizes, trials are searched
    for, or with random effects participants.

    likelier power murdock1961 -m retention.power -m retention.exponential --criterion aic --trials 30,60,120
    """
    texts, design, truths = study.read(truth)
    if len(texts) < 2:
        raise ModelError("power needs two models: -m NULL -m FULL.")
    name, full = texts.popitem()
    sizes = {
        "trials": _sizes(trials),
        "participants": _sizes(participants),
        "subject": subject,
        "within": within,
        "target": target,
        "n": n,
    }
    test = {"criterion": criterion, "cv": whole_or_word(cv), "alpha": alpha, "method": null_distribution}
    study.show(study.run(lk.power, texts, full, design, truths.get(name), **sizes, **test))


def _sizes(entries: list[str] | None) -> Any:
    return None if entries is None else "auto" if entries == ["auto"] else list(map(whole_or_word, split(entries)))
