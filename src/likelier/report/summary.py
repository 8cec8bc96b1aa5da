"""A fit as plain text."""

import math

import numpy as np

from likelier.errors import listing
from likelier.fitting.fitted import Fitted
from likelier.language.syntax import Apply, Name
from likelier.optimize.verdict import Trouble
from likelier.report.text import aligned, fixed, number, printable, wrapped
from likelier.report.verdicts import Explanation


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


def setting(fitted: Fitted) -> list[tuple[str, str]]:
    """What was fitted to what, as labelled lines."""
    setup = fitted.setup
    lines = [line.strip() for line in str(setup.model).strip().splitlines() if line.strip()]
    return [
        *(("" if index else "Model", line) for index, line in enumerate(lines)),
        ("Method", "least squares" if fitted.is_least_squares else "maximum likelihood"),
        ("Data", ", ".join(setup.columns_used) + (f"; weighted by {setup.weights}" if setup.weights else "")),
        *_assumed(fitted),
        ("Parameters", listing(dict.fromkeys(name.partition("[")[0] for name in setup.names), most=30) or "none"),
        ("Rows", _rows(fitted)),
        *_sequences(fitted),
        *_effects(fitted),
    ]


def _sequences(fitted: Fitted) -> list[tuple[str, str]]:
    """Where a state begins anew. One that runs on from one participant into the next is an easy slip."""
    setup = fitted.setup
    if not setup.is_text or not setup.structure.states:
        return []
    resets = [name.name for name in setup.structure.outline.resets]
    keys = listing(dict.fromkeys(filter(None, [*setup.by, setup.structure.group, *resets])))
    return [("State", f"begins anew for each {keys}" if keys else "runs through all rows as one sequence")]


def _effects(fitted: Fitted) -> list[tuple[str, str]]:
    if fitted.integrated is None:
        return []
    from likelier.report.effects import setting_lines

    return setting_lines(fitted.integrated)


def estimates_table(fitted: Fitted, unit: int, explanation: Explanation) -> list[list[str]]:
    trouble = fitted.estimates.verdicts.trouble[:, unit]
    conditional = np.isin(trouble, (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND, Trouble.EDGE)).any()
    errors = np.sqrt(fitted.covariance[unit].diagonal())
    return [["", "estimate", "conditional error" if conditional else "std. error", ""]] + [
        [name, number(value), number(error, 4), explanation.flagged.get(name, "")]
        for name, value, error in zip(fitted.setup.names, fitted.point[:, unit], errors, strict=True)
    ]


def statistics(fitted: Fitted, unit: int) -> list[tuple[str, str]]:
    found = [
        ("log-likelihood", fixed(fitted.loglik[unit])),
        ("  without constants", fixed(fitted.loglik_kernel[unit] if fitted.setup.is_text else math.nan)),
        ("SSE", number(fitted.sse[unit], 4)),
        ("r²", fixed(fitted.r2[unit], 4)),
        ("AIC", fixed(fitted.aic[unit])),
        ("AICc", fixed(fitted.aicc[unit])),
        ("BIC", fixed(fitted.bic[unit])),
    ]
    return [
        *(pair for pair in found if pair[1] != "–"),
        ("N", f"{fitted.nobs[unit]:,.15g}"),
        ("k", str(fitted.k[unit])),
    ]


def summary(fitted: Fitted, unit: int, explanation: Explanation) -> str:
    is_ok = explanation.status == "ok"
    verdict = ["ok: a maximum of the likelihood."] if is_ok else explanation.notes[:1]
    blocks = [
        wrapped(verdict),
        aligned(setting(fitted), left=(0, 1)),
        aligned(estimates_table(fitted, unit, explanation), left=(0, 3)) if fitted.setup.names else [],
        aligned(statistics(fitted, unit)),
        wrapped([*explanation.notes[not is_ok :], *fitted.setup.table.notes]),
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))
