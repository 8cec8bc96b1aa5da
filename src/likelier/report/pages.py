"""The report and the notebook's display, as HTML that needs no script and no network."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2

from likelier.report.tables import Finding, grid

_HEADINGS = {"loglik": "log-likelihood", "aic": "AIC", "aicc": "AICc", "bic": "BIC", "r2": "r²", "sse": "SSE"}
_HEADINGS |= {"nobs": "N", "se": "std. error", "g2": "G²", "x2": "X²", "g2_p": "p of G²", "x2_p": "p of X²"}
_HEADINGS |= {
    "delta": "Δ",
    "protected_exceedance": "protected exceedance",
    "fia": "FIA",
    "fia_error": "its error",
    "cv": "CV",
    "cv_se": "its error",
    "delta_cv_se": "error of Δ/2",
}


class Verdict(NamedTuple):
    """`names` are the models that it concerns, or empty if there is but one."""

    names: str
    status: str
    notes: Sequence[str]


class ModelPart(NamedTuple):
    name: str
    text: str
    maths: Sequence[str]
    facts: Sequence[tuple[str, str]]
    findings: Sequence[Finding]


class Illustration(NamedTuple):
    """`svg` is in base64. As an image it can run no script, and its identifiers clash with no other's."""

    svg: str
    width: int
    caption: str


class Page(NamedTuple):
    title: str
    subtitle: str
    verdicts: Sequence[Verdict]
    findings: Sequence[Finding]
    models: Sequence[ModelPart]
    figures: Sequence[Illustration]
    undrawn: Sequence[str]
    methods: str
    provenance: Sequence[tuple[str, str]]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("likelier.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(grid=grid, heading=lambda name: _HEADINGS.get(name, name))
    return environment


def report_html(page: Page) -> str:
    return _environment().get_template("report.html").render(page=page)


def notebook_html(
    verdicts: Sequence[Verdict], text: str, tables: Sequence[Any], facts: Sequence[tuple[str, str]]
) -> str:
    return _environment().get_template("notebook.html").render(verdicts=verdicts, text=text, tables=tables, facts=facts)
