"""Comparing fits: by information criteria and cross-validation, or by a likelihood-ratio test."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from likelier.api.fitting import fit_quietly, verdict_notes
from likelier.api.models import by_name
from likelier.api.presenting import Presenting
from likelier.api.results import Fit, Fits, result_of
from likelier.api.values import ByName, Printed, index_of
from likelier.errors import Message, ModelError, call, listing, prefixed
from likelier.fitting.fitted import Fitted
from likelier.report.comparison import Compared, Ranking, averaged, check_ranking, tested
from likelier.report.ranking import ranked
from likelier.report.tables import as_text
from likelier.report.text import warn
from likelier.selection.criteria import OF_POSTERIORS
from likelier.tables.sources import as_table

if TYPE_CHECKING:
    import pandas as pd


_OF_FIT = ("method", "integration", "start", "search", "by", "weights")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Presenting):
    """Models of the same data, best first by `criterion`."""

    fits: Mapping[str, Any]
    _compared: Compared

    @property
    def _fits(self) -> Mapping[str, Fitted]:
        return self._compared.fits

    @property
    def criterion(self) -> str:
        return str(self._compared.ranking.criterion)

    @property
    def notes(self) -> tuple[str, ...]:
        return self._compared.notes

    @property
    def omnibus_risk(self) -> float:
        """For a study, the probability that the models are equally frequent among its groups."""
        return self._compared.omnibus_risk

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model. `delta` and `weight` are by `criterion`; `delta_aic` and the like by each."""
        return self._compared.table.copy()

    @property
    def groups(self) -> pd.DataFrame:
        """For a study, a row for each group and model, with the criterion's `delta` and `weight` within the group."""
        if self._compared.groups is None:
            raise ModelError("These fits have no groups. Fit the models with by to compare them over groups.")
        return self._compared.groups.copy()

    @property
    def best(self) -> str:
        return next(iter(self.fits))

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The models' predictions, averaged by their weights; in a study, by each group's own weights.

        By the evidence or PSIS-LOO these are posterior means, so the first call samples any model that has no draws.
        """
        return averaged(self._compared, {name: one.predict(data) for name, one in self._averaged.items()})

    @cached_property
    def _averaged(self) -> dict[str, Any]:
        ranking, weighted = self._compared.ranking, self._compared.table["weight"].dropna().index
        each = {name: self.fits[name] for name in weighted}
        return {name: _sampled(x, ranking) for name, x in each.items()} if self.criterion in OF_POSTERIORS else each

    def summary(self) -> str:
        """The main columns of the table, and the notes, as text."""
        return Printed(as_text(self._compared.finding))

    def __repr__(self) -> str:
        return str(self.summary())


@dataclass(frozen=True, eq=False, repr=False)
class RatioTest:
    """`statistic` is twice the gain in log-likelihood. `method` is "chi2", "F", "chi2 mixture" or "bootstrap".

    For a study these test that the null holds in every group, and `table` has each group's own test.
    """

    statistic: float
    df: int
    p: float
    method: str
    notes: tuple[str, ...]
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    def __repr__(self) -> str:
        result = f"statistic = {self.statistic:.6g}, df = {self.df}, p = {self.p:.4g} ({self.method})"
        return as_text(f"Likelihood-ratio test: {result}", self._table if len(self._table) > 1 else "", self.notes)


def compare(
    fits: Mapping[str, Any] | Iterable[Any],
    data: Any = None,
    *,
    criterion: str | None = None,
    cv: int | str | None = None,
    cluster: str | None = None,
    fia: bool = False,
    draws: int | None = None,
    seed: int = 0,
    executor: Any = None,
    **options: Any,
) -> Comparison:
    """Rank models of the same data.

    Parameters
    ----------
    fits
        Results of `lk.fit` or `lk.sample`, by name or in a list. With `data`, model texts, fitted with `options` such
        as `by`.
    criterion
        "aic", "aicc", "bic", "fia" or "cv". By default "cv" if that is asked for and finite, and else "aic". For models
        with priors "evidence", their default, or "loo" for PSIS-LOO. These two fit texts with their priors.
    cv
        A number of folds; "loo" to leave out one row at a time; or a column, to leave out one of its levels at a time.
    cluster
        With a number of folds or the criterion "loo", a column whose levels are kept whole.
    fia
        Adds minimum description length by the Fisher information approximation: `lk.complexity` less `loglik`.
    draws
        From the posterior of each model that has priors and is not yet sampled: 1,000 for "evidence", 4,000 for "loo".
    """
    check_ranking(ranking := Ranking(criterion, cv, cluster, fia, seed, draws))
    if criterion in OF_POSTERIORS and data is not None and options.get("method") is None:
        options["method"] = "map"
    named = _fitted_by_name(fits, data, options, {"seed": seed, "executor": executor})
    sources = {name: x._drawn if hasattr(x, "_drawn") else _fitted(name, x) for name, x in named.items()}
    found = ranked(sources, ranking, executor)
    for name, source in sources.items():
        if isinstance(source, Fitted) and found.fits[name] is not source:
            named[name] = result_of(found.fits[name], named[name]._index)
    return Comparison(ByName({name: named[name] for name in found.fits}), found)


def lrt(null: Any, full: Any, *, method: str = "auto", n: int = 999, seed: int = 0, executor: Any = None) -> RatioTest:
    """Test whether `full` fits better than its special case `null` by more than chance. Both are results of `lk.fit`.

    Parameters
    ----------
    method
        "auto" uses χ², or F for least squares and normal means, if the null is an ordinary point of the full model.
        With few rows it corrects χ² by simulation, and with few groups it uses Satterthwaite's degrees of freedom.
        For one random effect's sd it uses a mixture of χ².
        Otherwise it simulates `n` data sets from the null and refits both models. "chi2" and "bootstrap" insist.
    """
    found = tested(_fitted("the null", null), _fitted("the full model", full), method, n, seed, executor)
    return RatioTest(found.statistic, found.df, found.p, found.method, found.notes, found.table)


def _fitted(name: str, fit: Any) -> Fitted:
    if not isinstance(fit, Fit | Fits):
        advice = " To compare model texts, give the table too." * isinstance(fit, str)
        raise ModelError(f"{name} is a {type(fit).__name__}, not a result of " + call("lk.fit") + f".{advice}")
    return fit._fitted


def _sampled(result: Any, ranking: Ranking) -> Any:
    """As a posterior, unless it has nothing to draw."""
    from likelier.api.posterior import posterior_of
    from likelier.sampling.sampler import sample_setup
    from likelier.selection.evidence import is_fixed

    if not isinstance(result, Fit | Fits) or is_fixed(setup := result._fitted.setup):
        return result
    assert ranking.draws
    return posterior_of(sample_setup(replace(setup, seed=ranking.seed), ranking.draws), ranking.draws, result._index)


def _is_result(given: Any) -> bool:
    return hasattr(given, "_drawn") or hasattr(given, "_fitted")


def _fitted_by_name(fits: Any, data: Any, options: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(fits, str) or _is_result(fits) or not isinstance(fits, Iterable):
        raise ModelError('compare takes several models by name, such as {"power": fit1, "exponential": fit2}.')
    named = by_name(fits)
    unfitted = [] if data is None else [name for name, model in named.items() if not _is_result(model)]
    if unknown := [name for name in options if not unfitted or name not in _OF_FIT]:
        raise ModelError(
            f"compare has no option {listing(unknown)}. "
            f"Given model texts and a table to fit, it passes {listing(_OF_FIT)} on to " + call("lk.fit") + "."
        )
    if data is None:
        return named
    if not unfitted:
        raise ModelError(
            "These models are fitted already, so the table would not be used. Give their texts, or no table."
        )
    table, notes = as_table(data), []
    for name in unfitted:
        with prefixed(f"{name}: "):
            named[name] = fit_quietly(named[name], table, index_of(data), **options, **shared)
        notes += [_about(name, note) for note in verdict_notes(named[name])]
    warn(notes)
    return named


def _about(name: str, note: str) -> str:
    """The sentence after "For the model, ", with its options kept."""
    first, *rest = Message(note).parts
    return Message(f"For {name}, ", first[:1].lower() + first[1:] if isinstance(first, str) else first, *rest)
