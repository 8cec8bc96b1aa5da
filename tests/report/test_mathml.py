from xml.etree import ElementTree

import pytest

from likelier import catalogue
from likelier.report.mathml import typeset

MARKS = {"mfrac": "{%s}/{%s}", "msup": "%s^{%s}", "msub": "%s_{%s}"}


def spoken(element):
    parts = tuple(map(spoken, element))
    return MARKS[element.tag] % parts if element.tag in MARKS else (element.text or "") + "".join(parts)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("w1 * t^-w2", "w_{1}⋅t^{−w_{2}}"),
        ("a - (b - c)", "a−(b−c)"),
        ("(a + b) * c / (d + e) * f", "{(a+b)⋅c}/{d+e}⋅f"),
        ("(-x)^2 + -x^2", "(−x)^{2}+(−x^{2})"),
        ("(a^b)^c", "(a^{b})^{c}"),
        ("beta_pos[cond] * Phi(1e-20)", "β_{pos,cond}⋅Φ(1×10^{−20})"),
        ('`<b>` * (c == "</math>")', "<b>⋅(c=“</math>”)"),
    ],
)
def test_maths_keeps_the_meaning_of_the_text(text, shown):
    assert spoken(ElementTree.fromstring(typeset(f"y ~ {text}")[0])) == f"y∼{shown}"


def test_a_chain_of_bounds_stays_a_chain():
    lines = typeset("y ~ a + b + c; a > b > c; c in [0, 1]; a > 0")
    assert spoken(ElementTree.fromstring(lines[1])) == "c≤b≤a,0≤c≤1,a≥0"


def test_every_catalogue_model_is_well_formed():
    for name in catalogue.names():
        assert any("∼" in spoken(ElementTree.fromstring(line)) for line in typeset(name))
