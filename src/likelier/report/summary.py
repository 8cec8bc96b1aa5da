"""A fit, or the fits of many groups, as plain text."""

import numpy as np

from likelier.errors import call, listing, option, spelled
from likelier.fitting.fitted import Fitted
from likelier.language.linear import expanded_text
from likelier.language.priors import has_own_priors
from likelier.language.structure import Variable
from likelier.language.syntax import Apply, Name
from likelier.language.unparse import term_text
from likelier.model.hierarchy import groupings_of
from likelier.report.frames import standard_errors
from likelier.report.text import aligned, counted, fixed, number, printable, wrapped
from likelier.report.verdicts import HELD, Explanation, determined, flagged, statuses

_GROUPS_SHOWN = 10
_PARAMETERS_SHOWN = 8
_LINES_SHOWN, _WIDEST_SHOWN = 10, 105


def unscored_rows(fitted: Fitted) -> str:
    """How many rows were not scored, and why. Empty if all were."""
    causes = zip(fitted.setup.unscored, ("a blank response", "a blank predictor", "a weight of 0"), strict=True)
    return listing(f"{len(rows):,} with {cause}" for rows, cause in causes if len(rows))


def _rows(fitted: Fitted) -> str:
    count, left_out = len(fitted.setup.table), unscored_rows(fitted)
    scored = count - sum(map(len, fitted.setup.unscored))
    return f"{scored:,} of {count:,} scored; not scored: {left_out}" if left_out else f"{scored:,}"


def _assumed(fitted: Fitted) -> list[tuple[str, str]]:
    """The numbers that stand in for absent columns, which a misspelt header would bring in unseen."""
    if not fitted.setup.is_text or not (defaults := fitted.setup.structure.roles.defaults):
        return []
    tests = [
        term for term in fitted.setup.structure.outline.terms() if isinstance(term, Apply) and term.name == "blank"
    ]
    tested = {arg.name for term in tests for arg in term.args if isinstance(arg, Name)}
    assumed = listing(f"{name} blank" if name in tested else f"{name} = {number(value)}" for name, value in defaults)
    return [("Assumed", f"{assumed} (no such column{'s' * (len(defaults) > 1)})")]


def _coding(fitted: Fitted) -> list[tuple[str, str]]:
    """How the formulas' factors and splines were coded, and what the rows could not estimate."""
    expansions = fitted.setup.structure.outline.expansions if fitted.setup.is_text else ()
    notes = dict.fromkeys(note for one in expansions for note in one.notes)
    kinds = dict.fromkeys(kind for kind, _ in notes)
    return [(kind, "; ".join(text for own, text in notes if own == kind)) for kind in kinds]


def left_out(fitted: Fitted) -> tuple[str, ...]:
    """A sentence on the formulas' empty cells and aliased columns, if they have any."""
    return tuple(f"{kind}: {text}." for kind, text in _coding(fitted) if kind == "Left out")


def ignored_priors(fitted: Fitted) -> tuple[str, ...]:
    model = fitted.setup.model
    if fitted.has_priors or not (has_own_priors(model) or getattr(model, "priors", None)):
        return ()
    return (f"The priors play no part in {fitted.method_name}. To use them, fit with " + option("method", "map") + ".",)


def priors_in_force(fitted: Fitted) -> tuple[list[str], str]:
    """Each family with the parameters that have it, and a list of those without a prior."""
    priors, alike, lacking = fitted.setup.density.priors, dict[str, dict[str, None]](), list[Variable]()
    assert priors
    for variable, one in zip(fitted.setup.variables, priors.stated, strict=True):
        if one is None:
            lacking.append(variable)
        else:
            alike.setdefault(term_text(one.statement.distribution), {})[Variable(one.name, one.levels).label] = None
    in_part = {one.name for one in priors.stated if one}
    rest = listing(dict.fromkeys(one.label if one.name in in_part else one.name for one in lacking), most=30)
    return [f"{', '.join(names)} ~ {family}" for family, names in alike.items()], rest


def _priors(fitted: Fitted, unstated: str) -> list[tuple[str, str]]:
    if not fitted.has_priors:
        return []
    stated, rest = priors_in_force(fitted)
    return [("" if index else "Priors", x) for index, x in enumerate(stated + [f"{unstated} for {rest}"] * bool(rest))]


def model_lines(fitted: Fitted) -> list[str]:
    return [line.strip() for line in str(fitted.setup.model).splitlines() if line.strip()]


def setting(fitted: Fitted, unstated: str = "none") -> list[tuple[str, str]]:
    """What the model was fitted to, and how, as labelled lines. `unstated` is a parameter's default prior."""
    setup = fitted.setup
    return [
        ("Method", fitted.method_name),
        ("Data", ", ".join(setup.columns_used) + (f"; weighted by {setup.weights}" if setup.weights else "")),
        *_assumed(fitted),
        *_coding(fitted),
        ("Parameters", listing(dict.fromkeys(one.name for one in setup.variables), most=30) or "none"),
        *_priors(fitted, unstated),
        ("Rows", _rows(fitted)),
        *_sequences(fitted),
        *_effects(fitted),
        *[("Groups", f"{len(setup.groups):,}, by {listing(setup.by)}")] * bool(setup.by),
    ]


def _sequences(fitted: Fitted) -> list[tuple[str, str]]:
    """Where a state begins anew. One that runs on from one participant into the next is an easy slip."""
    setup = fitted.setup
    if not setup.is_text:
        return []
    model, groupings = setup.structure.outline, groupings_of(setup.structure)
    resets = [name.name for name in (*model.class_keys, *model.resets)]
    keys = listing(dict.fromkeys([*setup.by, *(groupings[0].headers if len(groupings) == 1 else ()), *resets]))
    runs = f"begins anew for each {keys}" if keys else "runs through all rows as one sequence"
    ways = {"chain": f"a chain that {runs}", "discrete": "summed out in each row"}
    ways |= {"continuous": "integrated out in each row", "class": "a latent class for each "}
    hidden = (f"{name}, {ways[x.kind]}{listing(key.name for key in x.keys)}" for name, x in model.hidden.items())
    found = [("State", runs)] * bool(model.states and setup.density.states)
    return found + [("Hidden", "; ".join(hidden))] * bool(model.hidden)


def _effects(fitted: Fitted) -> list[tuple[str, str]]:
    """For a study, the integration described is the least exact one."""
    if (integrated := fitted.integrated) is None:
        return []
    method, (least, most), error, _ = integrated.of_unit(int(np.nan_to_num(integrated.error).argmax()))
    nodes = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    size = "below 1e-09" if error < 1e-9 else "at most " * (len(integrated.units) > 1) + f"about {error:.1g}"
    each = (
        f"{listing(integrated.names[one.effects])}, by {one.name} ({counted(counts.sum(), 'group')})"
        for one, counts in zip(integrated.groupings, integrated.group_counts, strict=True)
    )
    return [
        ("Effects", "; ".join(each)),
        ("Integration", method + f", {nodes} nodes a group" * (most > 0)),
        ("Accuracy", f"error in the log-likelihood {size}"),
    ]


def statistics(fitted: Fitted) -> list[tuple[str, str]]:
    """A study has those that can be summed over its groups."""
    alone = not fitted.setup.by
    found = [
        ("log-likelihood", fixed(fitted.loglik.sum())),
        ("  without constants", fixed(fitted.loglik_kernel[0]) if alone and fitted.density.has_formula else "–"),
        ("SSE", number(fitted.sse[0], 4) if alone else "–"),
        ("r²", fixed(fitted.r2[0], 4) if alone else "–"),
        ("AIC", fixed(fitted.aic.sum())),
        ("AICc", fixed(fitted.aicc[0]) if alone else "–"),
        ("BIC", fixed(fitted.bic.sum())),
        ("N", f"{fitted.nobs.sum():,.15g}"),
        ("k", f"{fitted.k.sum():,}"),
    ]
    return [pair for pair in found if pair[1] != "–"]


def _estimates(fitted: Fitted) -> list[str]:
    reasons, is_conditional = flagged(fitted), np.isin(fitted.estimates.verdicts.trouble, HELD).any()
    rows = [["", "estimate", "conditional error" if is_conditional else "std. error", ""]]
    for name, (value,), (error,) in zip(fitted.setup.names, fitted.point, standard_errors(fitted), strict=True):
        rows.append([name, number(value), number(error, 4), reasons.get(name, "")])
    return aligned(rows, left=(0, 3))


def _spread_of_estimates(fitted: Fitted) -> list[str]:
    """Quartiles, as a few estimates far out are usual. One that the data do not determine is left out."""
    rows = [["", "median", "quartiles", "", "groups"]]
    for name, values, known in zip(fitted.setup.names, fitted.point, determined(fitted), strict=True):
        quartiles = np.quantile(values[known], [0.5, 0.25, 0.75]) if known.any() else [np.nan] * 3
        rows.append([name, *(number(value, 4) for value in quartiles), f"{known.sum():,}"])
    return aligned(rows)


def _first_groups(fitted: Fitted) -> list[str]:
    groups, status, names = fitted.setup.groups, statuses(fitted), fitted.setup.names[:_PARAMETERS_SHOWN]
    rows = [[*groups.columns, *names, "loglik", "status"]]
    for group, unit in enumerate(groups.unit_of_group[:_GROUPS_SHOWN]):
        cells = [*(number(x, 4) for x in fitted.point[: len(names), unit]), fixed(fitted.loglik[unit])]
        rows.append([*groups.labels(group), *(cells if unit >= 0 else ["–"] * len(cells)), status[group]])
    more = [f"and {len(groups) - _GROUPS_SHOWN:,} more, in {spelled(call('.table'))}"] * (len(groups) > _GROUPS_SHOWN)
    return [*aligned(rows, left=(*range(len(groups.columns)), len(rows[0]) - 1)), *more]


def summary(fitted: Fitted, explanation: Explanation) -> str:
    setup, is_study = fitted.setup, bool(fitted.setup.by)
    model = [("" if index else "Model", line) for index, line in enumerate(model_lines(fitted))]
    if setup.is_text and setup.structure.linears:
        lines = expanded_text(setup.structure.outline, setup.priors).splitlines()
        is_short = len(lines) <= _LINES_SHOWN and max(map(len, lines)) <= _WIDEST_SHOWN
        lines = lines if is_short else [f"in {spelled(call('.expanded'))}"]
        model += [("" if index else "Expanded", line) for index, line in enumerate(lines)]
    blocks = [
        wrapped(explanation.sentences[:1]),
        aligned([*model, *setting(fitted)], left=(0, 1)),
        (_spread_of_estimates if is_study else _estimates)(fitted) if setup.names else [],
        _first_groups(fitted) if is_study else [],
        [f"Summed over {counted(len(fitted.loglik), 'fitted group')}"] * is_study + aligned(statistics(fitted)),
        wrapped([*explanation.sentences[1:], *ignored_priors(fitted), *setup.table.notes]),
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))
