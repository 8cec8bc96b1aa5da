"""Chooses how models are compared: by their point estimates, or by their posteriors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from likelier.errors import ModelError, named, option
from likelier.fitting.fitted import Fitted
from likelier.report.comparison import Compared, Ranking, check_ranking, compared
from likelier.selection.criteria import OF_POSTERIORS

if TYPE_CHECKING:
    from likelier.report.bayesian import Source


def ranked(sources: Mapping[str, Source], ranking: Ranking, executor: Any = None) -> Compared:
    """Cross-validation scores estimates as they are, however they were found. Nothing else ignores a prior."""
    check_ranking(ranking)
    fits = {name: x for name, x in sources.items() if isinstance(x, Fitted)}
    only_folds = ranking.cv is not None and not ranking.fia and ranking.criterion in (None, "cv")
    has_priors = any(x.setup.method == "map" for x in fits.values())
    if len(fits) < len(sources) or ranking.criterion in OF_POSTERIORS or (has_priors and not only_folds):
        from likelier.report.bayesian import compared_by_posteriors

        return compared_by_posteriors(sources, ranking, executor)
    if ranking.draws is not None:
        ways = option("criterion", "evidence") + " or " + option("criterion", "loo")
        raise ModelError(named("draws") + " goes with " + ways + ".")
    return compared(fits, ranking, executor)
