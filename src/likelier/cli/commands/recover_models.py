"""`likelier recover-models`"""

from typing import Annotated

import likelier as lk
from likelier.cli.flags import Flag
from likelier.cli.inputs import whole_or_word
from likelier.cli.planning import CRITERIA, DataSets, Folds, Study, TrueValues
from likelier.errors import ModelError


def command(
    study: Study,
    truth: TrueValues = None,
    n: DataSets = 1000,
    criterion: Annotated[str, Flag("What chooses; aic by default.", CRITERIA)] = "aic",
    cv: Folds = None,
    cross_fit: Annotated[bool, Flag("For two models, the parametric bootstrap cross-fit.")] = False,
) -> None:
    """Simulate each model, and count how often it is the one chosen.

    likelier recover-models murdock1961 -m retention.power -m retention.exponential --criterion bic
    """
    texts, design, truths = study.read(truth)
    if cross_fit and len(texts) != 2:
        raise ModelError(f"--cross-fit needs two models, and there are {len(texts)}.")
    found = study.run(lk.recover_models, texts, design, truths or None, n=n, criterion=criterion, cv=whole_or_word(cv))
    study.show(found.cross_fit() if cross_fit else found)
