"""The participants of a design with random effects, and the same design with more of them or fewer.

Participants are sorted by what tells them apart, factors before covariates, and taken at even steps. That keeps the
groups' shares, and within each group the spread of a covariate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from likelier.arrays import Ints, offsets, ranges
from likelier.errors import DataError, ModelError, listing, named, option
from likelier.model.groups import groups_of
from likelier.model.hierarchy import groupings_of
from likelier.planning.experiment import MOST_ROWS, Experiment
from likelier.planning.pool import predictor_headers, resized
from likelier.tables.table import folded

# Exact shares are not worth a coarser search than this.
_LONGEST_STEP = 12


@dataclass(frozen=True, eq=False)
class Participants:
    """They are told apart by the columns `keys`. Of these, `header` gets new labels for new participants."""

    experiment: Experiment
    header: str
    keys: tuple[str, ...]

    def __len__(self) -> int:
        return int(self.of_row.max()) + 1

    @cached_property
    def of_row(self) -> Ints:
        return self._levels(*self.keys)

    @property
    def trials_each(self) -> int:
        return round(self.experiment.trials / len(self))

    def _levels(self, *headers: str) -> Ints:
        """By row, numbered from 0 without gaps."""
        return np.unique(groups_of(self.experiment.table, headers).of_row, return_inverse=True)[1]

    def _count(self, *headers: str) -> int:
        return int(self._levels(*headers).max()) + 1

    @cached_property
    def _between(self) -> list[str]:
        """The predictors that have one value for each participant, those with the fewest values first."""
        others = (x for x in predictor_headers(self.experiment) if x != self.header)
        return sorted((x for x in others if self._count(*self.keys, x) == len(self)), key=self._count)

    @cached_property
    def within(self) -> list[str]:
        """The other predictors, likewise."""
        others = (x for x in predictor_headers(self.experiment) if x not in (self.header, *self._between))
        return sorted(others, key=self._count)

    @cached_property
    def _rows(self) -> list[Ints]:
        """Each participant's, with those who are alike together. That includes being given the same list of trials."""
        rows = np.split(np.argsort(self.of_row, kind="stable"), offsets(np.bincount(self.of_row))[1:-1])
        between, within = self._levels(*self._between), self._levels(*self.within)
        return sorted(rows, key=lambda own: (between[own[0]], np.sort(within[own]).tobytes()))

    @property
    def step(self) -> int:
        """The fewest participants who keep the shares exactly, by as many of the columns as allow a short step."""
        first = [own[0] for own in self._rows]
        cells = (self._levels(*self._between[:end])[first] for end in range(len(self._between), -1, -1))
        steps = (len(self) // math.gcd(*np.bincount(x).tolist()) for x in cells)
        return next(step for step in steps if step <= _LONGEST_STEP)

    def numbering(self, number: int) -> Participants:
        """The design with this many participants."""
        experiment, count = self.experiment, len(self)
        if number == count:
            return self
        if number * len(experiment.table) > MOST_ROWS * count:
            raise DataError(f"{number:,} participants are too many: at most {MOST_ROWS:,} rows can be simulated.")
        lengths = np.array([len(own) for own in self._rows])
        chosen = (2 * np.arange(number) + 1) * count // (2 * number)
        rows = np.concatenate(self._rows)[ranges(offsets(lengths)[chosen], lengths[chosen])]
        who = np.repeat(np.arange(number), lengths[chosen])
        labels = {self.header: who + 1}
        # What lies within one participant, such as a session, is new for a new one. Items that they share are not.
        for header in {*_key_headers(experiment)}.intersection(self.within):
            if count > 1 and (levels := self._count(header)) == self._count(*self.keys, header):
                labels[header] = who * levels + self._levels(header)[rows]
        table = experiment.table.take(rows).with_columns(labels)
        # A model is simplified by what its columns' values allow, so it must see the new labels.
        models = tuple(replace(model, table=table) for model in experiment.models)
        for old, new in zip(experiment.models, models, strict=True):
            if changed := [x.name for x in {*old.variables} ^ {*new.variables}]:
                raise ModelError(
                    f"With {number:,} participants the model would have other levels of {listing(sorted({*changed}))}, "
                    "for which there are no true values. Make it a random effect, or give a design of the size wanted."
                )
        return replace(self, experiment=replace(experiment, models=models, table=table))

    def running(self, trials: int) -> Participants:
        """The design with this many trials for each participant, on average."""
        experiment = self.experiment
        if trials == self.trials_each:
            return self
        if not experiment.has_states:
            # Rows are added or dropped at even steps, which in the given order might hit one condition every time.
            order = np.lexsort([self._levels(*self.within), self.of_row])
            experiment = experiment.on(experiment.table.take(order), experiment.weights)
        other = replace(self, experiment=resized(experiment, trials * len(self)))
        if len(other) < len(self):
            raise DataError(
                f"With {trials:,} trials each on average, some participants would have none. Ask for more, and let "
                f'any learner begin anew with each, by "reset {self.header}".'
            )
        return other


def _groupings(experiment: Experiment) -> list[tuple[str, ...]]:
    return [one.headers for model in experiment.models for one in groupings_of(model.structure)]


def _key_headers(experiment: Experiment) -> list[str]:
    """The columns by which any effect goes."""
    return list(dict.fromkeys(header for headers in _groupings(experiment) for header in headers))


def fewest_groups(experiment: Experiment) -> int:
    """The number of levels of the grouping that has the fewest."""
    return min(len(np.unique(groups_of(experiment.table, keys).of_row)) for keys in _groupings(experiment))


def participants_of(experiment: Experiment, subject: str | None) -> Participants:
    """By the column `subject`, or else by the only one that effects have, or the one that is plainly so called."""
    headers = _key_headers(experiment)
    if subject is not None:
        found = [x for x in headers if x == experiment.table.find(str(subject))]
    else:
        found = headers if len(headers) == 1 else [x for x in headers if folded(x) in ("subject", "participant")]
    if len(found) != 1:
        raise ModelError(
            f"The random effects are by {listing(headers)}. Say by "
            + named("subject")
            + " which of these holds the participants, as in "
            + option("subject", headers[0])
            + "."
        )
    # Labels may recur, as they do if the effects are by [clinic, subject].
    return Participants(experiment, found[0], min((x for x in _groupings(experiment) if found[0] in x), key=len))
