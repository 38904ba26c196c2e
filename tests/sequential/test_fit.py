from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesseq as bs

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def saved(demo_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "results.nc"
    demo_fit.save(
        path,
        front=demo_fit.front(budget=[50, 5229]),
        surface=demo_fit.front(max_reach=[{"MRI": 0.2}, {"MPS2": 0.5}]),
        performance=demo_fit.protocol(budget=2000).performance,
        comparison=demo_fit.compare(),
    )
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("group", ["front", "surface", "performance"])
def test_arviz_reads_the_result_groups(saved, group):
    tree = az.from_netcdf(saved).load()
    summary = az.summary(tree, group=group)
    assert np.isfinite(summary[["mean", "sd"]].to_numpy(dtype=float)).all()
    assert float(az.rhat(tree, group=group)["fpr"].max()) < 1.02
    for plot in (az.plot_forest, az.plot_dist):
        assert plot(tree, group=group, backend="matplotlib").viz["figure"].item().axes
    plt.close("all")
    tree.close()


def test_a_loaded_fit_is_whole_and_can_replace_its_file(demo_fit, saved, tmp_path):
    loaded = bs.load(saved)
    assert loaded.front(budget=[50, 5229]).equals(loaded.saved["front"])
    assert loaded.protocol(budget=2000) == demo_fit.protocol(budget=2000)
    loaded.save(tmp_path / "again.nc")
    bs.load(tmp_path / "again.nc").save(tmp_path / "again.nc")
    groups = {"front", "front_stats", "surface", "surface_stats", "performance", "comparison"}
    assert set(bs.load(tmp_path / "again.nc").saved) == groups


def test_a_failed_save_leaves_the_earlier_file(demo_fit, saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError):
        demo_fit.save(saved, notes=xr.Dataset(attrs={"unwritable": None}))
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("content", [b"", b"[1]", b"\x89HDF broken", b"\x80\x04cos\nsystem\n"])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(bs.InputError, match="file"):
        bs.load(tmp_path / "file")


@pytest.mark.filterwarnings("ignore::bayesseq.support.errors.ConvergenceWarning")
def test_files_of_format_1_open():
    fit, protocol = bs.load(SAVED / "study-v1.nc"), bs.load(SAVED / "protocol-v1.json")
    patients = bs.synthetic.prostate(60, seed=0)
    expected = "eueueeueeeuueueuueeeeeeeueeeeeeueeeueeeuueeeeeeeeeeeeeueeeeu"  # rEfer, rUle out
    # The saved front ignores step 1 in one of its draws.
    moved = np.abs(fit.front(budget=2000)["fpr"] - fit.saved["front"]["fpr"]).to_numpy().ravel()
    assert np.sort(moved)[-2] < 0.02
    assert "".join(protocol.decide(patients)["action"].str[1]) == expected


@pytest.mark.filterwarnings("ignore::bayesseq.support.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        (".", "eeeueuueueeeueeeeeeueeeeeuuueeeueeeuueee"),
        ("timed", "eeeuuuueueeeueeeeeeueeueeuuueeeueeeuuuee"),
    ],
)
def test_files_of_format_2_open(folder, expected):
    fit, protocol = (bs.load(SAVED / folder / name) for name in ("study-v2.nc", "protocol-v2.json"))
    np.testing.assert_allclose(fit.front(budget=2000)["fpr"], fit.saved["front"]["fpr"], atol=0.02)
    assert "".join(protocol.decide(bs.synthetic.prostate(40, seed=0))["action"].str[1]) == expected


def test_arviz_checks_the_fit(demo_fit):
    tree = demo_fit.to_datatree(log_likelihood=True, posterior_predictive=True)
    risk = demo_fit.risk()["risk"].isel(step=-1)
    expected = stats.bernoulli(risk).logpmf(demo_fit.cohort.outcome.values)
    np.testing.assert_allclose(tree["log_likelihood"]["outcome"], expected, atol=1e-3)
    assert float(tree["posterior_predictive"]["outcome"].mean()) == pytest.approx(
        157 / 311, abs=0.01
    )
    assert 311 * np.log(0.5) < az.loo(tree).elpd < expected.sum(axis=2).mean()


def test_prior_sensitivity_covers_thresholds_and_the_front(demo_fit, saved):
    front = demo_fit.front(budget=2000)
    table = demo_fit.prior_sensitivity(front)
    assert {"fpr[2000.0]", "marker_refer[2000.0]"} <= set(table.index)
    assert table.loc["fpr[2000.0]", "likelihood"] > table.loc["fpr[2000.0]", "prior"]
    assert bs.load(saved).prior_sensitivity(front).equals(table)


def test_imputed_values_widen_the_posterior_and_survive_saving(demo_fit, tmp_path):
    complete = bs.synthetic.prostate()
    gappy = complete.assign(mps2=complete["mps2"].where(np.arange(311) % 3 == 0))
    study = bs.synthetic.prostate_study().model_copy(update={"missing": "impute"})
    fit = bs.fit(study, gappy, draws=400, seed=1)
    assert fit.convergence.converged
    wide, narrow = (
        f.risk()["risk"][..., gappy["mps2"].isna().to_numpy(), -1] for f in (fit, demo_fit)
    )
    assert wide.std(("chain", "draw")).mean() > 2 * narrow.std(("chain", "draw")).mean()
    # One unknown test leaves less doubt about a risk than knowing nothing of the patient would.
    assert wide.std(("chain", "draw")).mean() < narrow.std()
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").front(budget=900).equals(fit.front(budget=900))
    referred = fit.protocol(budget=2000).decide(complete)["action"] == "refer"
    assert referred[complete["cancer"] == 1].mean() > 0.88


class TestFromDraws:
    cohort = bs.synthetic.scenario("logistic", 200, 2)
    study = bs.synthetic.scenario_study(2)
    risk = cohort["risk"].to_numpy() * np.random.default_rng(0).uniform(0.95, 1, (2, 400, 1))

    def test_labelled_draws_follow_their_labels(self, tmp_path):
        cohort = self.cohort.set_axis([f"p{k}" for k in range(200)])
        draws = xr.DataArray(self.risk, {"who": cohort.index.to_numpy()}, ("chain", "draw", "who"))
        shuffled = draws[:, :, ::-1].transpose("who", "draw", "chain")
        fit = bs.from_draws(self.study, cohort, shuffled, seed=1)
        np.testing.assert_allclose(fit.risk()["risk"][..., -1], self.risk, atol=1e-6)
        fit.save(tmp_path / "fit.nc")
        assert bs.load(tmp_path / "fit.nc").protocol() == fit.protocol()

    def test_risks_that_know_more_than_the_tests_do_not_flatter_the_front(self, known_fit):
        cohort = bs.synthetic.scenario("logistic", 20_000, 2)
        fit = known_fit(bs.synthetic.scenario_study(1), cohort)
        assert float(fit.front()["fpr"].mean()) == pytest.approx(0.5807, abs=0.01)
        assert "unexplained" in repr(fit)

    @pytest.mark.parametrize(
        ("draws", "message"),
        [
            (risk[0], "shape"),
            (risk[..., 1:], "shape"),
            (np.log(risk), "probabilities"),
            (risk * np.nan, "probabilities"),
            ((risk > 0.5).astype(int), "probabilities"),
            (1 - risk, "which outcome"),
        ],
    )
    def test_bad_draws_are_refused(self, draws, message):
        with pytest.raises(bs.InputError, match=message):
            bs.from_draws(self.study, self.cohort, draws)
