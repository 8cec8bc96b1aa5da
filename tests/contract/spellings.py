"""The ways to write a problem down. Each reads from its results what concerns the hard level, by plain names."""

from functools import cached_property
from types import MappingProxyType

import numpy as np
from contract.problems import FOCUS, PROBLEMS
from contract.reference import reference

import likelier as lk


class Plain:
    levels = FOCUS
    by = None
    # Whether any sets of rows are independent of the others.
    has_cases = True
    # The options of `predict` for the mean response.
    averaging = MappingProxyType({})

    def __init__(self, problem):
        self.problem, self.data = problem, problem.table(self.levels)
        self.names = [*problem.ranges, *problem.redundant]

    @classmethod
    def can_write(cls, problem):
        return True

    @property
    def units(self):
        """The levels of each separate fit, beginning with the one that has the hard level."""
        return [self.levels]

    @property
    def reference(self):
        return reference(self.problem, self.units[0])

    def written(self, name):
        return name

    def label(self, name):
        """What the results call the hard level's parameter."""
        return name

    def text(self):
        return self.problem.text

    def restriction(self):
        return f"b = {self.problem.null}"

    def model(self, null=False):
        bounds = self.problem.bounds.items()
        lines = [f"{name} in [{low}, {high or 'inf'}]" for name, (low, high) in bounds if not (null and name == "b")]
        text = self.text().format(**{name: self.written(name) for name in self.names})
        return "\n".join([text, *lines, self.restriction() if null else ""])

    @cached_property
    def fit(self):
        return self.fitted(self.model())

    @cached_property
    def null(self):
        return self.fitted(self.model(null=True))

    @cached_property
    def profiles(self):
        return self.intervals(self.fit, self.names)

    def fitted(self, model):
        return lk.fit(model, self.data, by=self.by, method="lse" if self.problem.least_squares else None)

    def named(self, values):
        return {name: values[self.label(name)] for name in self.names}

    def rows(self, table):
        """The part of a table of results that is the hard level's."""
        return table

    def value(self, values):
        return values

    def flagged(self, fit):
        return set(fit.flagged)

    def intervals(self, fit, names, **options):
        table = fit.confint(parameters=[self.label(name) for name in names], **{"method": "profile"} | options)
        return {name: table.loc[self.label(name)] for name in names}

    def derived(self, expression, method="profile"):
        return self.fit.derive(expression, method=method)

    def tested(self, test):
        return test

    def residual_moments(self):
        """What residuals are measured from."""
        return self.reference.moments


class Grouped(Plain):
    """`by=`, with every call made on the whole study."""

    levels = "ABC"
    by = "level"
    units = (FOCUS, "A", "A")

    def named(self, values):
        return super().named((values.set_index("level") if "level" in values else values).loc[FOCUS])

    def rows(self, table):
        return table[table.level == FOCUS]

    def value(self, values):
        return values[FOCUS]

    def flagged(self, fit):
        return set(fit[FOCUS].flagged)

    def intervals(self, fit, names, **options):
        table = self.rows(fit.confint(parameters=names, **{"method": "profile"} | options)).set_index("parameter")
        return {name: table.loc[name] for name in names}

    def derived(self, expression, method="profile"):
        return self.rows(self.fit.derive(expression, method=method)).iloc[0]

    def tested(self, test):
        return self.rows(test.table).iloc[0]


class OneGroup(Plain):
    """One group's fit, taken out of a study."""

    def fitted(self, model):
        return lk.fit(model, self.problem.table("ABC"), by="level")[FOCUS]


class FewLevels(Plain):
    levels = "AB"

    def written(self, name):
        return name if name in self.problem.shared else f"{name}[level]"

    def label(self, name):
        return self.written(name).replace("level", FOCUS)

    def restriction(self):
        return f'b["{FOCUS}"] = {self.problem.null}'

    def model(self, null=False):
        # The other levels keep their bounds under the null.
        return "\n".join([super().model(), self.restriction() if null else ""])


class ManyLevels(FewLevels):
    """Enough levels to be solved level by level, also when the null fixes one parameter."""

    levels = "ABCDEFG"


class Function(Plain):
    def model(self, null=False):
        names = [name for name in self.names if not (null and name == "b")]
        start = {name: np.mean(self.problem.ranges.get(name, 1.0)) for name in names}
        bounds = {name: ends for name, ends in self.problem.bounds.items() if name in names}
        function = self.problem.null_function if null else self.problem.function
        return lk.Model.from_function(function, start, bounds=bounds, trials="n")


class IdleEffect(Plain):
    """A random effect whose sd is 0 changes nothing, but is integrated out like any other."""

    def written(self, name):
        return "(a + u[case])" if name == "a" else name

    def text(self):
        return self.problem.text + "; u[case] ~ normal(0, 0)"


class Integral(Plain):
    """A random effect whose integral has a closed form."""

    averaging = MappingProxyType({"effects": "population"})

    @classmethod
    def can_write(cls, problem):
        return problem.integral is not None

    def text(self):
        return self.problem.integral

    def residual_moments(self):
        """With each effect at its best linear predictor."""
        (mean, variance), rows = self.reference.moments, self.reference.rows
        within = self.problem.within(rows)
        return mean + (1 - within / variance) * (rows["y"] - mean), within


# Halves crossed with items, whose effects are too small to change any answer, but are integrated out all at once.
CROSSING, CROSSED = "1e-6*(v[half] + w[item])", "; v[half] ~ normal(0, 1); w[item] ~ normal(0, 1)"


class IdleCrossed(Plain):
    has_cases = False

    @classmethod
    def can_write(cls, problem):
        """At an edge even the least effect takes half the population outside, and so changes the likelihood."""
        return problem is not PROBLEMS["edge"]

    def written(self, name):
        return f"(a + {CROSSING})" if name == "a" else name

    def text(self):
        return self.problem.text + CROSSED


class CrossedIntegral(Integral):
    has_cases = False

    def text(self):
        return self.problem.integral.replace("+ u[case]", f"+ u[case] + {CROSSING}") + CROSSED


SPELLINGS = {
    "plain": Plain,
    "by": Grouped,
    "one_group": OneGroup,
    "few_levels": FewLevels,
    "many_levels": ManyLevels,
    "function": Function,
    "idle_effect": IdleEffect,
    "integral": Integral,
    "idle_crossed": IdleCrossed,
    "crossed_integral": CrossedIntegral,
}
