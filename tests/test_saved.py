"""What users saved still opens whole, and decides as it did when it was saved."""

from pathlib import Path

import pytest
import xarray as xr

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

pytestmark = pytest.mark.filterwarnings("ignore:NOT CONVERGED")  # few draws keep the files small

SAVED = Path(__file__).parent / "saved"
# A letter a patient: rUle out or rEfer; or the arm's initial.
DECIDED = {
    "arms/treatment-rule-v3.json": "nonnoonoononoononoonnnunnonounnununnouoo",
    "cutoffs-v3.json": "eeeuuuueueeeueeeueeueeueuuuueeeueeeuuuee",
    "practice-v3.json": "eeeuuuueueeeuueeueeueeueuuuueeuueuuuuueu",
    "protocol-v3.json": "eeeuuuueueeeueeeeeeueeueuuuueeeueeeuuueu",
    "scorecard-v3.json": "eeeueuueueeeueeeeeeueeueuuuueeeueeeuuueu",
    "treatment-rule-v3.json": "uunuunuunnnuuuuunununnuuununnnnnnuunuunn",
    "tree-v3.json": "unnuuununnnuuuuunuuunnnuuuunnnunnuunuunn",
}


@pytest.mark.parametrize("name", DECIDED)
def test_a_rule_of_version_3_decides_as_it_did(name):
    rule = bs.load(SAVED / name)
    if hasattr(rule, "study"):
        letters = rule.decide(bs.synthetic.prostate(40, seed=0))["action"].str[1]
    else:
        letters = rule.decide(synthetic_trial("circle", 40, covariates=3, seed=2))["arm"].str[0]
    assert "".join(letters) == DECIDED[name]


def test_results_of_version_3_give_what_was_saved_with_them():
    fit = bs.load(SAVED / "study-v3.nc")
    xr.testing.assert_allclose(fit.front(budget=2000).fpr, fit.saved["front"].fpr, atol=1e-3)
    for folder in (SAVED, SAVED / "arms"):
        effect = bs.load(folder / "trial-v3.nc").effect()["effect"].mean(["chain", "draw"])
        size, kind = (300, "circle") if folder == SAVED else (450, "diagonal")
        patients = synthetic_trial(kind, size, covariates=3, seed=1)
        decided = bs.load(folder / "treatment-rule-v3.json").decide(patients)
        stated = decided["effect" if folder == SAVED else "effect[new]"]
        effect = effect if folder == SAVED else effect.sel(arm="new")
        assert effect.to_numpy() == pytest.approx(stated.to_numpy(), abs=0.05)


def test_a_clustered_fit_keeps_its_prior_sensitivity():
    fit = bs.load(SAVED / "clustered" / "study-v3.nc")
    found = fit.prior_sensitivity(fit.front(budget=[2000])[["fpr"]])
    assert found["prior"].iloc[0] == pytest.approx(0.038, abs=0.002)
