import json
import pickle

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.cli import main
from likelier.graph.walk import evaluate
from likelier.language.binding import bind
from likelier.language.parser import parse
from likelier.language.unparse import statement_text
from likelier.report.mathml import typeset
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def study():
    i = np.arange(120)
    a, b, g, x, z = (i + i // 7) % 2, i // 2 % 3, i // 10, np.exp(np.sin(i)), np.cos(3 * i)
    y = np.sin(i * i) + z + 2 * np.sin(7 * g) + 2 * np.cos(5 * g) * a + np.sin(11 * g) * x + np.sin(9 * (3 * g + b + 1))
    words = {"a": np.array([*"pq"])[a], "b": np.array([*"klm"])[b], "c": np.array([*"wxyz"])[i // 5 % 4]}
    return pd.DataFrame(words | {"g": g, "x": x, "z": z, "y": y, "k": np.floor(2 * abs(y))})


DATA = study()
NEW = {"a": ["p", "q"], "b": ["m", "k"], "c": ["x", "z"], "x": [0.1, 4], "z": [0.3, -2]}

# From R's lm: the coefficients that are not NA, and the predictions for NEW.
LM = {
    "b*a*x - a:x": (
        [
            -0.06454833,
            -0.6856634,
            2.268897,
            -0.5330035,
            0.2313078,
            0.2913213,
            0.9627423,
            0.5460288,
            -1.474613,
            0.7964236,
            0.3437851,
            -0.2952437,
        ],
        [2.080018, 3.513374],
    ),
    "(a + b + z)^2": (
        [0.1734315, 0.5048199, 0.02399561, 0.398741, 0.555526, -0.2563348, -0.6274444, 0.1123272, 0.3907977, 0.6118325],
        [0.9223801, -0.6574551],
    ),
    "a/b": ([0.20118, 0.4422991, 0.04931206, -0.2634706, 0.325169, -0.1123676], [0.526349, 0.6434791]),
    "0 + x + b:a": (
        [0.06207004, 0.1298734, 0.1705862, 0.4425775, 0.5685268, 0.3040542, 0.4462707],
        [0.4487845, 0.816807],
    ),
    "a:b": ([0.5311115, -0.3299316, 0.1123676, -0.2806195, -0.151103, -0.004762551], [0.526349, 0.6434791]),
    "log(x) + I(z^2) + offset(z)": ([0.3629697, 0.04671256, 0.07646589], [0.562292, -1.266409]),
    "scale(x)*a": ([0.3259165, -0.04280132, 0.1917415, 0.2321876], [0.3863289, 1.14623]),
    "poly(x, 2)*b": (
        [0.4516485, 6.205502, 4.894881, -0.1538124, 0.1983792, 1.963548, -3.457461, -18.43239, -5.592171],
        [2.073723, 7.721557],
    ),
    "poly(z, 2, raw=TRUE)": ([0.3614191, 0.9165453, 0.08032259], [0.6436118, -1.150381]),
    "ns(x, df=4)": ([0.4536973, -0.4836999, 0.07560163, 0.1069753, 0.1573516], [0.4756843, 0.7174435]),
    "0 + ns(z, knots=c(-0.5, 0), intercept=TRUE)": (
        [-0.184285, 0.8763712, 0.5764863, 1.577157],
        [0.731234, -0.7433807],
    ),
    "bs(x, df=5)": ([0.464954, -0.03723654, -0.1187048, -0.6635258, 0.5225102, 0.002804279], [0.7271855, -8.329424]),
    "bs(z, degree=2, knots=c(0, 0), Boundary.knots=c(-0.9, 0.9))": (
        [-0.4064372, -0.5119285, 1.618058, 0.2282376, 1.656683],
        [0.5982145, 4.791508],
    ),
    "C(b, sum)*C(a, helmert)": (
        [0.4221034, 0.0002261898, -0.1068531, 0.09609636, 0.1250532, -0.03133813],
        [0.526349, 0.6434791],
    ),
    "C(c, helmert)": ([0.4076889, -0.09241182, 0.1381239, 0.0005895634], [0.1765637, 0.4094576]),
    "C(c, contr.sdif)": ([0.4076889, -0.1848236, 0.5067834, -0.2738895], [0.1765637, 0.4094576]),
    "0 + C(b, sum) + C(c, poly)": (
        [0.3891571, 0.3055365, 0.5283731, 0.1455668, -0.04453293, -0.3292118],
        [0.2972478, 0.3909258],
    ),
}
# From lme4, by maximum likelihood: the log-likelihood, its df, and the fixed effects.
LMER = {
    "a + z + (1 + a | g)": (-210.5439, 7, [0.2492151, 0.3782855, 1.067727]),
    "z + (1 + x || g)": (-225.3113, 5, [0.3740408, 0.9346027]),
    "z + (0 + x | g) + (1 | g:b)": (-224.791, 5, [0.3299528, 0.9436815]),
    "z + (1 | g/b)": (-221.5461, 5, [0.4091222, 0.9386085]),
    "z + (0 + a | g)": (-210.7931, 6, [0.3815317, 1.067386]),
    "z + (a*z | g)": (-208.5585, 13, [0.3754156, 1.109099]),
    "a + (ns(x, 2) | g) + (1 | c)": (-236.9895, 10, [0.2886535, 0.2955176]),
}
GLM = [0.9522951, -0.1339443, -0.005041275, 0.1485388, -0.3497566, -0.188785]


def normal(formula, data=DATA, rest="", **options):
    return lk.fit(f"y ~ normal(linear({formula}), s); {rest}", data, **options)


def structure(model, data=DATA):
    return bind(model, as_table(data))


def names(formula, data=DATA, rest=""):
    return list(structure(f"y ~ linear({formula}); {rest}", data).names)


def predicted(fit, data=NEW):
    return fit.predict(data)["predicted"].to_numpy()


@pytest.mark.parametrize("formula", LM)
def test_coefficients_and_predictions_are_those_of_lm(formula):
    fit, (coefficients, predictions) = normal(formula), LM[formula]
    assert fit.status == "ok"
    assert [*fit.params.values()][:-1] == pytest.approx(coefficients, rel=1e-5, abs=1e-6)
    assert predicted(fit) == pytest.approx(predictions, rel=1e-5)


@pytest.mark.parametrize("formula", LMER)
def test_random_terms_are_those_of_lmer(formula):
    fit, (loglik, k, coefficients) = normal(formula), LMER[formula]
    assert fit.loglik == pytest.approx(loglik, abs=1e-3)
    assert len(fit.params) == k
    assert [*fit.params.values()][: len(coefficients)] == pytest.approx(coefficients, abs=2e-3)


def test_a_reference_level_and_an_offset_are_those_of_glm():
    fit = lk.fit('k ~ poisson(exp(linear(factor(b, reference="l")*z + offset(log(x)))))', DATA)
    assert list(fit.params) == ["intercept", "b_b[k]", "b_b[m]", "b_z", "b_b_z[k]", "b_b_z[m]"]
    assert [*fit.params.values()] == pytest.approx(GLM, rel=1e-5)


def test_the_expanded_text_gives_the_same_fit():
    data = DATA.rename(columns={"x": "Time (s)", "z": "Zed"})
    fit = normal("a*C(b, sum) + ns(`Time (s)`, 2) + poly(zed, 2) + (1 | g)", data)
    text = fit.expanded
    assert "linear(" not in text
    assert dict(lk.fit(text, data).params) == pytest.approx(dict(fit.params), abs=1e-6)


def test_a_factors_order_is_its_categoricals_or_its_statements():
    assert names("b", DATA.assign(b=pd.Categorical(DATA.b, ["m", "unused", "l", "k"])))[1:] == ["b_b[l]", "b_b[k]"]
    assert names("d", DATA.assign(d=pd.Categorical(DATA.g % 3, [2, 0, 1])))[1:] == ["b_d[0]", "b_d[1]"]
    assert names("d", DATA.assign(d=DATA.g % 3), "levels d = [9, 1, 2, 0]")[1:] == ["b_d[2]", "b_d[0]"]
    assert names("d", DATA.assign(d=DATA.g % 3))[1:] == ["b_d"]
    assert names("late", DATA, 'late = where(g > 5, "yes", "no")')[1:] == ["b_late[yes]"]
    assert names("factor(g > 5)")[1:] == ["b_g_5[1]"]


def test_codes_with_leading_zeros_are_a_factor_in_natural_order(tmp_path):
    (path := tmp_path / "codes.csv").write_text("id,y\n010,1\n002,2\n001,3\n")
    assert names("id", path)[1:] == ["b_id[002]", "b_id[010]"]


def test_a_stray_word_makes_no_factor_and_spoils_only_its_own_group():
    data = DATA.assign(x=["oops", *DATA.x[1:]])
    with pytest.raises(lk.DataError, match=r'(?s)x = "oops" in row 1 is not a number.*factor\(x\)'):
        normal("x", data)
    assert normal("center(x)", data, by="a").status.tolist() == ["failed", "ok"]


def test_blank_predictors_leave_rows_out_and_take_their_levels_along():
    data = DATA.assign(x=DATA.x.where(DATA.b != "k"), a=DATA.a.where(DATA.g != 3))
    fit, kept = normal("b + x + C(a, sum)", data), normal("b + x + C(a, sum)", data.dropna())
    assert dict(fit.params) == pytest.approx(dict(kept.params))
    assert np.isnan(predicted(fit, data)).tolist() == data.isna().any(axis=1).tolist()
    with pytest.raises(lk.DataError, match="had no such rows"):
        fit.predict(NEW)


def test_several_formulas_are_named_after_where_they_stand():
    found = structure("y ~ normal(linear(a + (x | g)), exp(linear(z)))")
    assert found.names[:6] == ("mean_intercept", "mean_a[q]", "sd_intercept", "sd_z", "sd_mean_g", "sd_mean_g_x")
    assert structure("y ~ m; m = linear(1) + x*linear(0 + z)").names == ("m1_intercept", "m2_z")
    assert structure("y ~ intercept; intercept = linear(x)").names == ("intercept_2", "b_x")
    model = "y ~ normal(u[g] + q, s); u[g] ~ normal(linear(log1p(g)), su); state q = 0; next q = linear(0 + y + q)"
    assert set(structure(model).names[:4]) == {"u_mean_intercept", "u_mean_log1p_g", "q_y", "q_q"}


def test_a_learning_rate_is_the_same_as_written_by_hand():
    learner = """
        levels arm = [1, 2]; state q[arm] = 0; reset g
        choice ~ categorical(softmax(3*q)); reward ~ given bernoulli(where(choice == 1, 0.8, 0.2))
        next q[choice] = q[choice] + logistic({})*(reward - q[choice])
    """
    design, truth = {"g": DATA.g, "group": np.where(DATA.g < 6, "c", "p")}, {"intercept": -1, "b_group[p]": 1}
    trials = lk.simulate(learner.format("linear(group)"), design, truth)
    by_hand = lk.loglik(learner.format('m + d*(group == "p")'), trials, {"m": -1, "d": 1})
    assert lk.loglik(learner.format("linear(group)"), trials, truth) == pytest.approx(by_hand)


def test_a_catalogue_model_takes_formulas_and_is_saved_with_them(tmp_path):
    data = {"t": [1, 3, 6, 9] * 2, "n": 100, "correct": [94, 77, 40, 26, 90, 60, 30, 15], "list": [*"ssssllll"]}
    fit = lk.fit("retention.power; w2 = exp(linear(-1 + (list + t)^2 - t - list:t)); b_list['l'] = 0", data)
    by_hand = lk.fit("retention.power; w2 = exp(b*(list == 's'))", data)
    assert fit.params["b_list[s]"] == pytest.approx(by_hand.params["b"], rel=1e-4)
    fit.save(tmp_path / "fit.json")
    assert lk.load(tmp_path / "fit.json").params == fit.params


def test_coefficients_are_parameters_like_any_others():
    slope = np.polyfit(DATA.x, DATA.y - 2 * DATA.z - (DATA.b != "k"), 1)[0]
    fit = normal("x + z + b", rest="b_z = 2; b_b = 1", start={"b_x": 0})
    assert fit.derive("2*b_x").estimate == pytest.approx(2 * slope)
    assert normal("z", rest="b_z < 0").params["b_z"] == 0
    assert names("b + x", rest='b_b["l"] = b_x') == ["intercept", "b_b[m]", "b_x"]


def test_a_fixed_coefficient_leaves_room_for_the_one_aliased_with_it():
    data = DATA.assign(w=2 * DATA.x - 1)
    assert names("x + w", data) == ["intercept", "b_x"]
    fit = normal("x + w", data)
    assert predicted(fit, {"x": [3], "w": [5]}) == predicted(fit, {"x": [3]})
    with pytest.raises(lk.DataError, match="says nothing of x = 3 with w = 4, as in row 2"):
        fit.predict({"x": [3, 3], "w": [5, 4]})
    assert names("x + w", data, "b_x = 0") == ["intercept", "b_w"]


@pytest.mark.parametrize("formula", ["b*c", "C(b, sum)*C(c, helmert)"])
@pytest.mark.parametrize("cell", [("k", "x"), ("m", "z")])
def test_an_empty_cell_costs_one_coefficient_and_is_not_predicted(formula, cell):
    data = DATA[(DATA.b != cell[0]) | (DATA.c != cell[1])]
    fit = normal(formula, data)
    assert (fit.status, len(fit.params)) == ("ok", 12)
    assert predicted(fit, data) == pytest.approx(data.groupby(["b", "c"]).y.transform("mean").to_numpy())
    assert "Left out" in fit.summary()
    with pytest.raises(lk.DataError, match=f'b = "{cell[0]}"'):
        fit.predict({"b": [cell[0]], "c": [cell[1]]})


def test_a_term_may_be_aliased_as_a_whole():
    data = DATA.assign(half=np.where(DATA.g < 6, "early", "late"))
    fit = normal("factor(g) + half", data)
    assert predicted(fit, data) == pytest.approx(data.groupby("g").y.transform("mean").to_numpy())
    assert fit.notes[-1].startswith("Left out: b_half[late], set to 0")


def test_aliasing_is_exact_and_not_mere_closeness():
    rng = np.random.default_rng(0)
    data = {"y": 0, "time": 1.7e9 + rng.random(20_000), "rare": np.arange(20_000) == 7777}
    assert names("time + rare + I(1 - 3*rare)", data) == ["intercept", "b_time", "b_rare"]


def test_many_levels_are_solved_level_by_level():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"item": np.arange(900) % 300, "y": rng.normal(size=900)})
    fit, means = normal("factor(item)", data), data.groupby("item").y.mean().to_numpy()
    assert fit._fitted.density.layout.shape.has_levels
    assert [*fit.params.values()][:-1] == pytest.approx([means[0], *(means[1:] - means[0])], abs=2e-4)


@pytest.mark.parametrize(("formula", "by_level"), [("school/room", False), ("room + school", True)])
def test_nested_factors_give_each_rooms_mean(formula, by_level):
    room = np.arange(300) % 60
    data = pd.DataFrame(
        {"room": pd.Categorical(room), "school": pd.Categorical(room // 3), "y": np.sin(np.arange(300))}
    )
    fit = normal(formula, data)
    assert (fit.status, len(fit.params), fit._fitted.density.layout.shape.has_levels) == ("ok", 61, by_level)
    assert predicted(fit, data) == pytest.approx(data.y.groupby(room).transform("mean").to_numpy(), abs=1e-4)
    with pytest.raises(lk.DataError, match="school = 5"):
        fit.predict({"school": [5], "room": [0]})


@pytest.mark.parametrize("formula", ["b", "C(b, sum)", "1 + (0 + b | g)"])
def test_an_unseen_level_is_refused(formula):
    with pytest.raises(lk.DataError, match='b = "n" in row 1 is not one of the model\'s levels, k, l or m'):
        normal(formula).predict({"b": ["n"], "g": [1]})


def test_a_groups_fit_keeps_the_studys_centres_wherever_it_goes(tmp_path):
    data = DATA.assign(room=DATA.a + DATA.b)
    one, own = normal("scale(x) + poly(z, 2) + room", data, by="a")["p"], data[data.a == "p"]
    slope = normal("x + z + I(z^2) + room", own).params["b_x"]
    assert one.params["b_scale_x"] == pytest.approx(slope * DATA.x.std())
    one.save(path := tmp_path / "one.json")
    assert "qm" not in path.read_text()
    for other in (lk.load(path), pickle.loads(pickle.dumps(one))):
        assert predicted(other, own[:3]) == pytest.approx(predicted(one, own)[:3])
        assert [term.name for term in other._fitted.setup.structure.linears[0].terms] == [
            "scale(x)",
            "poly(z, 2)",
            "room",
        ]
    again = lk.fit(one.model, own)
    assert lk.loglik(one.model, own, again.params) == pytest.approx(again.loglik)
    assert again.params["b_scale_x"] == pytest.approx(slope * own.x.std())


def test_the_record_describes_the_fixed_part():
    found = structure('y ~ normal(linear(b*log(x) + factor(g) + I(a == "q") + offset(z) + (1 | c)), s)')
    (linear,) = found.linears
    assert [term.name for term in linear.terms] == ["b", "log(x)", "factor(g)", 'I(a == "q")', "b:log(x)"]
    assert linear.terms[-1][1:] == ({"b", "log(x)"}, found.parameters[16:18])
    assert linear.factors == {"b": (*"klm",), "g": (*range(12),), "a": (*"pq",)}
    assert linear.covariates == ("x", "z")
    ones = dict.fromkeys([*found.variables], 1.0)
    assert evaluate(linear.value, ones) - evaluate(linear.fixed, ones) == 1


def test_a_formula_survives_being_written_out_and_typeset():
    (statement,) = parse("y ~ linear(-1 + (a+b)^2/c + x:log(z) + (0 + x || g:h))")
    assert statement_text(statement) == "y ~ linear((- 1) + (a + b)^2/c + x:log(z) + (0 + x || g:h))"
    assert "mfrac" not in typeset("y ~ linear(a/b)")[0]


def test_the_command_takes_a_formula(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    assert (
        main(["fit", str(path), "-m", "y ~ normal(linear(a:b), s)", "--json", "--report", str(tmp_path / "r.html")])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["fits"][0]["k"] == 7
    assert "set to 0" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("formula", "place", "message"),
    [
        ("x + zz", "zz", "must be a column"),
        ("x^2", "x^2", r"Write I\(x\^2\)"),
        ("2*x", "2", r"write I\(…\)"),
        ("x + 3", "3", "offset"),
        ("0", "linear(0)", "no terms"),
        ("y ~ x", "~", "right side"),
        ("x*(1 | g)", "1 | g", "only be added"),
        ("(1 | log(x))", "log(x)", "After the bar"),
        ("log(a)", "a", "is not a number"),
        ("exp(ns(x, 3))", "ns(x, 3)", "no other call"),
        ("ns(x, fd=3)", "3", "has no argument fd"),
        ("ns(x, knots=[9])", "ns(x, knots=[9])", "must lie between"),
        ("poly(g, 12)", "poly(g, 12)", "13 different values"),
        ("C(b, total)", "total", "The contrasts are"),
        ('factor(b, reference="n")', '"n"', "not one of the levels"),
        ("factor(g > 99)", "factor(g > 99)", "only the level 0"),
        ("C(x, helmert)", "C(x, helmert)", "the limit is 50"),
        ("(factor(x) | g)", "factor(x) | g", "more than 40 random effects"),
        ("a*b*c*g*k*x*z*log(x)*exp(x)*exp(z)", "a*b*c*g*k*x*z*log(x)*exp(x)*exp(z)", "more than 1,000 terms"),
        ("bs(x, 99):bs(z, 99)", "linear(bs(x, 99):bs(z, 99))", "more than 2,500 coefficients"),
    ],
)
def test_a_fault_is_pointed_at(formula, place, message):
    with pytest.raises(lk.LikelierError, match=message) as caught:
        lk.fit(f"y ~ linear({formula})", DATA)
    line, marks = str(caught.value).splitlines()[-2:]
    assert line[marks.index("^") : len(marks)] == place


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ x + (1 | g)", r"inside linear\("),
        ("y ~ a:b", r"inside linear\("),
        ("y ~ m*scale(x)", "only inside linear"),
        ("y ~ linear(x); b_z = 0", "Did you mean b_x"),
        ("y ~ linear(scale(q)); state q = 0; next q = y", "from the table"),
        ("y ~ linear(" + " + ".join(["a*b*c*g*k*x*z*log(x)"] * 500) + ")", "100,000 operations"),
    ],
    ids=range(6),
)
def test_a_misplaced_or_huge_formula_is_refused(model, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.fit(model, DATA)


def test_a_formula_is_not_parsed_or_searched_for_names_again_on_another_table(monkeypatch):
    model = "y ~ normal(linear(a*x), s)"
    lk.fit(model, DATA)
    for name in ("expansion.read_by", "linear.parse", "outline.parse"):
        monkeypatch.setattr(f"likelier.language.{name}", None)
    half = DATA[:60]
    design = np.column_stack([np.ones(60), half.a == "q", half.x, (half.a == "q") * half.x])
    expected = np.linalg.lstsq(design, half.y, rcond=None)[0]
    np.testing.assert_allclose([*lk.fit(model, half).params.values()][:4], expected, rtol=1e-6)
