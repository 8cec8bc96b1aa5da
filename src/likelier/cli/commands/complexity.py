"""`likelier complexity`"""

from typing import Annotated

import likelier as lk
from likelier.cli.flags import Flag
from likelier.cli.planning import Study


def command(
    study: Study,
    precision: Annotated[float, Flag("The Monte Carlo error to aim for; 0.005 by default.", "E")] = 0.005,
) -> None:
    """Measure how flexible models are, by minimum description length.

    likelier complexity murdock1961 -m retention.power -m retention.exponential
    """
    texts, design, _ = study.read()
    study.show(study.run(lk.complexity, texts, design, precision=precision))
