"""The influence of rows and participants."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.cli import main
from likelier.inference import influence


def by_hand(fit, without):
    return [(fit.params[name] - without.params[name]) / fit.se[name] for name in fit.params]


@pytest.mark.parametrize("offset", [0, 1e7])
def test_a_straight_line_has_cook_s_own_distances(line, offset):
    found = lk.fit("y ~ a + b*x", line.assign(x=line["x"] + offset)).influence()
    design = np.column_stack([np.ones(12), line["x"]])
    inverse = np.linalg.inv(design.T @ design)
    leverage, residuals = (design @ inverse * design).sum(axis=1), line["y"] - design @ inverse @ design.T @ line["y"]
    variance = (residuals**2).sum() / 10
    assert set(found["method"]) == {"refit"}
    np.testing.assert_allclose(found["cook"], residuals**2 * leverage / (1 - leverage) ** 2 / (2 * variance), atol=1e-5)
    slopes = design @ inverse[1] * residuals / (1 - leverage)
    np.testing.assert_allclose(found["b"], slopes / np.sqrt(variance * inverse[1, 1]), atol=1e-5)


def test_a_weighted_row_loses_one_copy_and_rows_keep_their_labels(line):
    table, model = line.assign(copies=[2, 1, 0] * 4).set_axis(list("abcdefghijkl")), "y ~ normal(a + b*x, s)"
    fit = lk.fit(model, table, weights="copies")
    found = fit.influence()
    assert "".join(found.index) == "abdeghjk"
    fewer = lk.fit(model, table.assign(copies=table["copies"] - np.eye(12)[0]), weights="copies")
    assert found.iloc[0, :3].tolist() == pytest.approx(by_hand(fit, fewer), abs=1e-4)


def test_each_group_of_a_study_has_the_influences_that_it_has_alone(line):
    fits = lk.fit("y ~ a + b*x", line, by="half")
    found = fits.influence()
    assert found["half"].equals(line["half"])
    np.testing.assert_allclose(found["cook"][1::2], fits["b"].influence()["cook"], rtol=1e-5)
    with pytest.raises(lk.ModelError, match="a fit of its own"):
        fits.influence("half")


def test_a_trial_that_is_left_out_still_teaches(learner, trials):
    without = lk.fit(learner.model, trials.assign(counts=1 * (trials["trial"] != 3)), weights="counts")
    assert learner.influence("trial").loc[3].iloc[:2].tolist() == pytest.approx(by_hand(learner, without), abs=1e-4)
    without = lk.fit(learner.model, trials[trials["subject"] != 2])
    assert learner.influence("subject").loc[2].iloc[:2].tolist() == pytest.approx(by_hand(learner, without), abs=1e-4)


def test_a_level_takes_its_own_parameter_with_it(line):
    table = line.assign(third=np.arange(12) % 3)
    fit = lk.fit(model := "y ~ normal(a[third] + b*x, s)", table)
    found, without = fit.influence("third").loc[1], lk.fit(model, table[table["third"] != 1])
    assert np.isnan(found["a[1]"])
    assert found["b"] == pytest.approx((fit.params["b"] - without.params["b"]) / fit.se["b"], abs=1e-4)
    assert found["cook"] > 0


def test_crossed_groups_are_left_out_in_earnest_and_in_one_step(crossed):
    fit, table = crossed
    found, stepped = (fit.influence("item", method=method) for method in ("refit", "one-step"))
    assert found.loc[4].iloc[:5].tolist() == pytest.approx(
        by_hand(fit, lk.fit(fit.model, table[table["item"] != 4])), abs=1e-3
    )
    assert set(stepped["method"]) == {"one-step"}
    refitted, approximate = (x.iloc[:, :5].to_numpy().ravel() for x in (found, stepped))
    assert np.abs(refitted - approximate).mean() < 0.2 * np.abs(refitted).mean()


def test_one_step_allows_for_a_binary_row_s_pull_on_its_own_effects():
    rng, (subject, item) = np.random.default_rng(1), np.divmod(np.arange(240) // 2, 10)
    x = rng.normal(size=240)
    odds = np.exp(0.3 + 0.8 * x + rng.normal(size=12)[subject] + 0.9 * rng.normal(size=10)[item])
    table = pd.DataFrame({"subject": subject, "item": item, "x": x, "y": 1 * (rng.random(240) < odds / (1 + odds))})
    fit = lk.fit("y ~ bernoulli(logistic(linear(x + (1|subject) + (1|item))))", table)
    found = fit.influence(method="one-step")
    for row in (0, 1, 2):
        assert found.iloc[row, :4].tolist() == pytest.approx(by_hand(fit, lk.fit(fit.model, table.drop(row))), abs=4e-3)


def test_beyond_the_budget_the_most_influential_rows_are_refitted(crossed, monkeypatch):
    fit, table = crossed
    stepped = fit.influence(method="one-step")
    monkeypatch.setattr(influence, "_AFFORDABLE", 5.5 * influence.refit_costs(fit._fitted)[0])
    found = fit.influence()
    worst = stepped["cook"].nlargest(5).index
    assert set(found.index[found["method"] == "refit"]) == set(worst)
    np.testing.assert_allclose(stepped.loc[worst].iloc[:, :5], found.loc[worst].iloc[:, :5], atol=0.01, rtol=0.1)
    without = lk.fit(fit.model, table.drop(worst[0]))
    assert found.loc[worst[0]].iloc[:5].tolist() == pytest.approx(by_hand(fit, without), abs=1e-3)


def test_a_group_too_costly_to_refit_takes_its_share_of_the_curvature(line, monkeypatch):
    monkeypatch.setattr(influence, "_AFFORDABLE", 0)
    group, y = np.repeat([0, 1, 2], [2, 4, 6]), line["y"].to_numpy()
    found = lk.fit("y ~ normal(m, 1)", {"group": group, "y": y}).influence("group")
    assert set(found["method"]) == {"one-step"}
    np.testing.assert_allclose(found["m"], [(y.mean() - y[group != i].mean()) * 12**0.5 for i in range(3)], atol=1e-6)


def test_one_step_for_independent_groups_is_the_sandwich(crossed):
    fit = lk.fit("y ~ normal(a + b*x + u[subject], s); u[subject] ~ normal(0, su)", crossed[1])
    found = fit.influence("subject", method="one-step").iloc[:, :4] * pd.Series(fit.se)
    assert np.sqrt((found**2).sum()).to_dict() == pytest.approx(dict(fit.robust_se()), rel=1e-4)


def test_the_blocks_can_travel_to_another_process(line):
    from concurrent.futures import ThreadPoolExecutor

    fit = pickle.loads(pickle.dumps(lk.fit("y ~ normal(a + b*x, s)", line)))
    with ThreadPoolExecutor(1) as executor:
        pd.testing.assert_frame_equal(fit.influence(executor=executor), fit.influence())


def test_the_command_names_rows_as_its_messages_do(line, tmp_path, capsys):
    files = [str(tmp_path / name) for name in ("one.csv", "two.csv")]
    for file in files:
        line.to_csv(file, index=False)
    options = ["-m", "y ~ normal(a + b*x, s)", "--where", 'half == "b"', "--influence", "row", "--values", "a"]
    main(["fit", files[0], *options])
    numbers = re.findall(r"^ *(\d+) +-?\d", capsys.readouterr().out, re.MULTILINE)
    assert sorted(map(int, numbers)) == sorted([2, 4, 6, 8, 10, 12] * 2)
    main(["fit", *files, *options])
    assert capsys.readouterr().out.count("12 of two.csv") == 2
