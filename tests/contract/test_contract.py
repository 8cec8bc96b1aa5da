"""Equal problems give equal answers however they are written, or a stated refusal.

Every problem is crossed with every spelling and every feature. A new kind of model is one more entry in `SPELLINGS`.
"""

from fnmatch import fnmatchcase
from functools import cache

import pytest
from contract.features import FEATURES
from contract.problems import PROBLEMS
from contract.spellings import SPELLINGS

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

# Patterns of problem-spelling-feature, and what the message must say. The first that matches holds.
REFUSALS = {
    "least_squares-function-*": "a function gives a log-likelihood, which can only be maximised",
    "least_squares-idle_*": "Random effects need a family",
    "*-function-parametric_bootstrap": "Simulating data needs a model in the language",
    "*-function-prediction": "Predicting, simulating or plotting the data needs a model in the language",
    "*-function-simulation": "Predicting, simulating or plotting the data needs a model in the language",
    "*-function-residuals": "residuals needs a model in the language",
    "*-function-saving": "a saved fit holds no code",
    "*crossed*-robust_errors": "Crossed effects tie all rows together",
    "*crossed*-cluster_bootstrap": "Crossed effects tie all rows together",
    "*crossed*-cross_validation": "Crossed effects tie all rows together",
}

# These few take over a third of the time. `-m "not slow"` leaves them out.
SLOW = [
    f"{problem}-function-{feature}"
    for problem in ("separated", "redundant", "change_point")
    for feature in ("profile", "derive", "cluster_bootstrap")
] + [f"{problem}-idle_effect-parametric_bootstrap" for problem in ("edge", "change_point", "kink")]
SLOW += ["kink-idle_crossed-parametric_bootstrap", "separated-idle_crossed-derive"]

CASES = [
    f"{problem}-{spelling}-{feature}"
    for problem in PROBLEMS
    for spelling in SPELLINGS
    if SPELLINGS[spelling].can_write(PROBLEMS[problem])
    for feature in FEATURES
]


def entry(table, case):
    return next((text for pattern, text in table.items() if fnmatchcase(case, pattern)), None)


@cache
def written(problem, spelling):
    return SPELLINGS[spelling](PROBLEMS[problem])


def marked(case):
    return pytest.param(case, marks=[pytest.mark.slow] * (case in SLOW))


@pytest.mark.parametrize("case", [marked(case) for case in CASES])
def test_the_answer_does_not_depend_on_the_spelling(case):
    problem, spelling, feature = case.split("-")
    if refusal := entry(REFUSALS, case):
        with pytest.raises(lk.LikelierError, match=refusal):
            FEATURES[feature](written(problem, spelling))
    else:
        FEATURES[feature](written(problem, spelling))


def test_every_entry_of_the_tables_names_a_case():
    patterns = [*REFUSALS, *SLOW]
    assert [pattern for pattern in patterns if not any(fnmatchcase(case, pattern) for case in CASES)] == []
