"""Draws and models from collaborators, as their tools really give them."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import expit, logit

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

STUDY, TABLE = bs.synthetic.scenario_study(), bs.synthetic.scenario("logistic", 400)
NOISE = np.random.default_rng(0).normal(0, 0.1, (4, 400, 1))
DRAWS = expit(logit(TABLE["risk"].to_numpy()) + NOISE)
FLAGS = np.arange(1600).reshape(4, 400) % 10 == 0
STATISTICS = xr.Dataset({"diverging": (("chain", "draw"), FLAGS)})


def from_draws(draws=DRAWS, table=TABLE, study=STUDY, **options):
    return bs.from_draws(study, table, draws, link="logistic", **options)


def test_stans_order_is_refused_unless_labelled():
    with pytest.raises(bs.InputError, match=r"400 chains of 4 draws.*swapaxes"):
        from_draws(DRAWS.swapaxes(0, 1))
    labelled = xr.DataArray(DRAWS.swapaxes(0, 1), dims=["draw", "chain", "i"])
    assert from_draws(labelled).convergence.converged


def test_a_chain_that_strays_for_one_patient_is_found():
    draws = DRAWS.copy()
    draws[0, :, 1] = expit(logit(draws[0, :, 1]) + 1)
    assert from_draws(draws).convergence.rhat > 1.2


@pytest.mark.parametrize(
    "given",
    [
        STATISTICS,
        xr.DataTree(STATISTICS),
        xr.DataTree.from_dict({"sample_stats": STATISTICS}),
        STATISTICS.rename(diverging="divergent__").transpose(),
        {"divergent__": 1.0 * FLAGS.T},
        pd.DataFrame({"divergent__": FLAGS.ravel()}),
    ],
)
def test_divergences_count_however_they_come(given):
    fit = from_draws(sample_stats=given)
    assert fit.convergence.divergent == 0.1 and not fit.convergence.converged
    np.testing.assert_array_equal(fit.sample_stats["diverging"], FLAGS)


@pytest.mark.parametrize("given", [FLAGS, {"energy": FLAGS}, STATISTICS.isel(chain=[0])])
def test_statistics_without_these_draws_divergences_are_refused(given):
    with pytest.raises(bs.InputError, match="sample_stats must hold"):
        from_draws(sample_stats=given)


def test_positions_from_one_are_never_taken_for_identifiers():
    numbers, study = (
        np.random.default_rng(1).permutation(400) + 1,
        STUDY.model_copy(update={"id": "n"}),
    )
    counted = xr.DataArray(DRAWS, dims=["chain", "draw", "i"], coords={"i": np.arange(1, 401)})
    with pytest.raises(bs.InputError, match=r"not clear.*draws\.values"):
        from_draws(counted, TABLE.assign(n=numbers), study)
    by_id = counted.rename(i="n").assign_coords(n=numbers).sortby("n")
    for fit in (from_draws(counted), from_draws(by_id, TABLE.assign(n=numbers.astype(str)), study)):
        np.testing.assert_array_equal(fit.posterior["risk"], DRAWS)


@pytest.mark.parametrize("shape", ["x1", "x1 * x2", "(x1 > 0) * (x2 > 0) * 1.0", "x1 * x2 * x3"])
def test_shuffled_effects_are_refused(shape):
    patients = synthetic_trial("diagonal", 400, covariates=6, seed=1)
    effect = patients.eval(shape).to_numpy()
    patients["outcome"] = effect * (patients["arm"] == "new") + 10 * NOISE[0, :, 0]
    trial = bs.Trial(
        outcome="outcome", arm="arm", treatment="new", covariates=[f"x{n + 1}" for n in range(6)]
    )
    bs.from_draws(trial, patients, effect + NOISE, link="linear")
    with pytest.raises(bs.InputError, match="same order"):
        bs.from_draws(
            trial, patients, np.random.default_rng(0).permutation(effect) + NOISE, link="linear"
        )


def test_a_discrete_variable_is_refused_by_name():
    with pm.Model() as model:
        pm.Deterministic("risk", pm.Bernoulli("included", 0.5) * TABLE["risk"].to_numpy())
    with pytest.raises(bs.InputError, match=r"discrete 'included'.*from_draws"):
        bs.fit(STUDY, TABLE, model=model)


def test_intervals_may_label_a_models_dimension(tmp_path):
    bands = pd.qcut(TABLE["x1"], 4)
    with pm.Model(coords={"band": bands.cat.categories}) as model:
        risk = pm.math.sigmoid(pm.Normal("level", dims="band")[bands.cat.codes.to_numpy()])
        pm.Bernoulli("y", pm.Deterministic("risk", risk), observed=TABLE[STUDY.outcome])
    bs.fit(STUDY, TABLE, model=model, draws=50, chains=1, seed=1).save(tmp_path / "fit.nc")
    labels = bs.load(tmp_path / "fit.nc").posterior["band"].to_numpy().tolist()
    assert labels == list(map(str, bands.cat.categories))


def test_bambis_output_is_read_as_it_comes():
    bambi, table = pytest.importorskip("bambi"), TABLE.sort_values("x1")
    model = bambi.Model(f"{STUDY.outcome} ~ {' + '.join(STUDY.columns)}", table, family="bernoulli")
    trace = model.fit(500, 300, chains=2, cores=1, random_seed=1, progressbar=False)
    model.predict(trace)
    fit = from_draws(trace.posterior["p"], table, sample_stats=trace)
    assert fit.convergence.divergent == 0
    assert (
        np.corrcoef(fit.risk()["risk"].mean(["chain", "draw"])[:, -1], table["risk"])[0, 1] > 0.97
    )


def test_arviz_finds_the_tree_depths(demo_fit):
    _, found = az.diagnose(demo_fit.to_datatree(), return_diagnostics=True, show_diagnostics=False)
    assert found["treedepth"]["n_max"] == 0
