"""Paired differences, imputed estimates, and the sizes of further studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesseq as bs

STUDY, PATIENTS = bs.synthetic.scenario_study(), bs.synthetic.scenario("logistic", 4000, seed=3)
OURS = bs.practice(
    STUDY, {"x1": {"rule_out": {"x1": {"below": -1}}}, "x2": {"refer": {"x2": {"above": -1}}}}
)
TODAY = bs.practice(STUDY, {"x1": {"refer": {"x1": {"above": -0.7}}}})


def test_differences_are_those_of_a_paired_bootstrap():
    found = OURS.evaluate(PATIENTS, against=TODAY).differences.loc["all"]
    ours, theirs = (rule.decide(PATIENTS) for rule in (OURS, TODAY))
    referred = 1.0 * (ours["action"] == "refer") - (theirs["action"] == "refer")
    for name, own in (
        ("tpr", referred[PATIENTS["y"] == 1]),
        ("fpr", referred[PATIENTS["y"] == 0]),
        ("cost", ours["cost_so_far"] - theirs["cost_so_far"]),
    ):
        ends = stats.bootstrap(
            [own], np.mean, n_resamples=2000, confidence_level=0.9, method="percentile", rng=0
        ).confidence_interval
        assert found[f"{name}_difference"] == pytest.approx(own.mean())
        lower, upper = found[[f"{name}_difference_lower", f"{name}_difference_upper"]]
        assert [lower, upper] == pytest.approx(list(ends), abs=0.1 * (upper - lower))


def test_clusters_widen_a_difference_and_unresolved_patients_bound_it():
    def width(rule, table):
        found = rule.evaluate(table, against=TODAY).differences.loc["all"]
        return found["tpr_difference_upper"] - found["tpr_difference_lower"]

    clustered = bs.Protocol(
        OURS.definition.model_copy(update={"study": STUDY.model_copy(update={"cluster": "n"})})
    )
    assert width(clustered, pd.concat([PATIENTS.assign(n=PATIENTS.index)] * 4)) == pytest.approx(
        width(OURS, PATIENTS), rel=0.05
    )
    whole = OURS.evaluate(PATIENTS, against=TODAY).differences.loc["all"]
    gaps = OURS.evaluate(PATIENTS.assign(x2=PATIENTS["x2"][:3000]), against=TODAY)
    part = gaps.differences.loc["all"]
    assert part["tpr_difference_worst"] < whole["tpr_difference"] < part["tpr_difference_best"]
    assert part["fpr_difference_best"] < whole["fpr_difference"] < part["fpr_difference_worst"]
    assert "less the other" in repr(gaps)


def test_an_imputed_estimate_recovers_what_the_resolved_alone_misstate():
    lacking = (PATIENTS["x1"] < 0.5) & (PATIENTS.index % 4 > 0)
    truth = OURS.evaluate(PATIENTS).table.loc["all"]
    found = OURS.evaluate(PATIENTS.assign(x2=PATIENTS["x2"].mask(lacking))).table.loc["all"]
    assert abs(found["fpr"] - truth["fpr"]) > 0.1
    for name in ("tpr", "fpr"):
        assert found[f"{name}_imputed"] == pytest.approx(truth[name], abs=0.02)
        assert (
            found[f"{name}_imputed_upper"] - found[f"{name}_imputed_lower"]
            > truth[f"{name}_upper"] - truth[f"{name}_lower"]
        )
    never = OURS.evaluate(PATIENTS.drop(columns="x2"))
    assert np.isnan(never.table.loc["all", "tpr_imputed"]) and "imputed" not in " ".join(
        never.notes
    )


def test_several_columns_each_give_their_groups():
    table = PATIENTS.assign(site=["n", "s"] * 2000, old=PATIENTS["x1"] > 0)
    found = OURS.evaluate(table, by=["site", "old"]).table
    assert found.index.tolist() == ["all", "site = n", "site = s", "old = False", "old = True"]
    assert found.loc["site = s"].equals(OURS.evaluate(table, by="site").table.loc["s"])


@pytest.mark.parametrize(
    ("target", "expected"), [({"min_tpr": 0.9}, 0.95), ({"max_fpr": 0.2}, 0.1)]
)
def test_a_validation_has_its_power_and_none_smaller_is_sure_to(target, expected):
    rule = bs.practice(
        bs.Study("y", STUDY.steps, **target), {"x1": {"refer": {"x1": {"above": 0}}}}
    )
    size = rule.validation_size(expected=expected, prevalence=0.25)
    guarded, sign = (size.cases, 1) if "min_tpr" in target else (size.patients - size.cases, -1)
    assert guarded == pytest.approx(size.patients * (0.5 - 0.25 * sign), abs=1)

    def power(count):
        def confirmed(wrong):
            patients = pd.DataFrame(
                {"x1": np.where(np.arange(count) < wrong, -sign, sign), "y": sign > 0}
            )
            patients.loc[count] = 1, sign < 0
            return rule.evaluate(patients).table["prob_on_target"].item() >= 0.95

        most = next(wrong for wrong in range(count) if not confirmed(wrong)) - 1
        return most, stats.binom.cdf(most, count, min(expected, 1 - expected))

    assert power(guarded) == (size.most_wrong, pytest.approx(size.power))
    assert power(guarded - 1)[1] < 0.8 <= size.power
    with pytest.raises(bs.InputError, match="not far enough inside"):
        rule.validation_size(expected=0.5, prevalence=0.25)


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
@pytest.mark.parametrize("target", [{"min_tpr": 0.9}, {"max_fpr": 0.1}])
def test_a_plan_tends_to_the_front_and_foresees_a_larger_cohort(uncertain_fit, target):
    study, error = bs.Study("y", STUDY.steps, **target), "fpr" if "min_tpr" in target else "tpr"
    fit = uncertain_fit(study, PATIENTS[:1000])
    plan = fit.plan(patients=[1000, 4000, 10**8], budget=500, fpr_within=0).mean(["chain", "draw"])
    best = fit.front(budget=500)[error].mean()
    assert plan[error][-1] == pytest.approx(float(best), abs=0.002)
    assert np.all(np.diff(np.abs(plan[error] - best)) < 0)
    larger = uncertain_fit(study, PATIENTS).protocol(budget=500, fpr_within=0).performance.mean()
    for rate in ("tpr", "fpr"):
        assert plan[rate][1] == pytest.approx(float(larger[rate]), abs=0.04)
    with pytest.raises(bs.InputError, match="from this cohort's 1,000 up"):
        fit.plan(patients=[100])
