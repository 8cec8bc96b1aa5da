"""What holds for every model of the catalogue."""

from types import SimpleNamespace

import pytest
from catalogue.studies import STUDIES, simulated

import likelier as lk
from likelier.api.models import model_text, models
from likelier.language.binding import bind
from likelier.tables import as_table

every_model = pytest.mark.parametrize("name", list(models()))


@every_model
@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_fit_with_no_starts_recovers_what_was_simulated(name):
    model, data = simulated(name)
    truth, fit = STUDIES[name].truth, lk.fit(model, data)
    assert set(fit.params) == set(truth)
    # Twice the gain over the truth is chi-squared: below 0 the search has failed, and far above, the sampler.
    assert 0 <= 2 * (fit.loglik - lk.loglik(model, data, truth)) < 30
    if name == "rt.diffusion_full":
        # At a length that a test can afford, a variability is often estimated as 0.
        assert fit.status in ("ok", "boundary")
        truth = {key: truth[key] for key in ("a", "v", "t0", "w")}
    else:
        assert fit.status == "ok"
    for key, value in truth.items():
        assert abs(fit.params[key] - value) < 4 * fit.se[key] < 3 * max(abs(value), 0.25)


@pytest.mark.parametrize("name", [name for name, study in STUDIES.items() if study.loglik])
def test_the_likelihood_is_the_published_formula(name):
    model, data = simulated(name)
    study = STUDIES[name]
    assert lk.loglik(model, data, study.truth) == pytest.approx(
        study.loglik(data, SimpleNamespace(**study.truth)), study.error
    )


@every_model
def test_columns_named_as_parameters_and_headers_in_capitals_change_nothing(name):
    model, data = simulated(name)
    truth = STUDIES[name].truth
    odd = data.rename(columns=str.upper).assign(**{key.partition("[")[0]: 7.0 for key in truth})
    assert set(bind(model, as_table(odd)).names) == set(truth)
    assert lk.loglik(model, odd, truth) == lk.loglik(model, data, truth)


@every_model
def test_each_file_has_a_description_a_source_and_declarations(name):
    lines = model_text(name).splitlines()
    assert lines[0] == f"# {models()[name]}"
    assert "(19" in lines[1] or "(20" in lines[1]
    assert sum(line.startswith(("data ", "parameters ")) for line in lines) == 2
    assert max(map(len, lines)) <= 120


@every_model
@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_the_priors_are_proper_and_too_weak_to_move_a_good_study(name):
    model, data = simulated(name)
    mode = lk.fit(model, data, method="map")
    assert mode.status == "ok"
    assert all(margin.is_proper for margin in mode._fitted.density.priors.margins)
    assert 0 <= lk.fit(model, data, start=mode.params, search=False).loglik - mode.loglik + 1e-6 < 0.5
