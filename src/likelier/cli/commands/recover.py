"""`likelier recover`"""

from typing import Annotated

import likelier as lk
from likelier.cli.flags import Flag
from likelier.cli.inputs import split
from likelier.cli.planning import DataSets, Study, TrueValues
from likelier.errors import ModelError


def command(
    study: Study,
    truth: TrueValues = None,
    n: DataSets = 1000,
    method: Annotated[
        list[str] | None, Flag("How to fit. Give several to set them side by side.", "mle,lse,reml,map")
    ] = None,
    intervals: Annotated[
        str, Flag("The intervals whose coverage is measured.", "profile|wald|none", means=("confint.method",))
    ] = "profile",
    level: Annotated[float, Flag("Their level; 0.95 by default.", "P")] = 0.95,
) -> None:
    """Simulate a model, and see how well its parameters are recovered.

    likelier recover --column t=1,3,6,9,12,18 --column n=100 -m retention.power --truth w1=0.7:1,w2=0.2:0.8
    """
    texts, design, truths = study.read(truth)
    if len(texts) > 1:
        raise ModelError("recover takes one model. To tell several apart, use likelier recover-models.")
    kind, given = None if intervals == "none" else intervals, next(iter(truths.values()), None)
    study.show(study.run(lk.recover, texts, design, given, n=n, method=split(method), intervals=kind, level=level))
