import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.reporting.plots.style import short
from bayesseq.sequential.front_actions import action_shares


def labelled(ax, start):
    handles, labels = ax.get_legend_handles_labels()
    return next(h for h, label in zip(handles, labels, strict=True) if label.startswith(start))


def test_the_front_has_its_band_and_the_protocol(demo_front, demo_protocol, ax):
    assert bs.plots.front(demo_front, protocol=demo_protocol, ci_prob=0.8, ax=ax) is ax
    fpr = demo_front["fpr"]
    assert labelled(ax, "Best").get_ydata() == pytest.approx(fpr.mean(("chain", "draw")).values)
    edge = labelled(ax, "80% interval").get_paths()[0].vertices
    bounds = np.quantile(fpr.sel(budget=1000), [0.1, 0.9])
    assert sorted(edge[edge[:, 0] == 1000, 1]) == pytest.approx(bounds)
    mean = demo_protocol.performance.mean()
    point = labelled(ax, "This protocol").get_xydata()[0]
    assert point == pytest.approx([float(mean.expected_cost), float(mean.fpr)])


def test_the_flow_chart_adds_up(demo_fit, demo_protocol, ax):
    text = " ".join(t.get_text() for t in bs.plots.flow(demo_fit, demo_protocol, ax=ax).texts)

    def counts(what):
        return [int(n) for n in re.findall(rf"(\d+) {what}", text.replace(",", ""))]

    draws = demo_protocol.performance
    assert sum(counts("ruled out") + counts("referred")) == 1000
    reach = 1000 * draws.reach.mean(("chain", "draw")).values
    assert counts("tested") == pytest.approx([1000, *reach], abs=1.5)
    missed = float((1000 * draws.prevalence * (1 - draws.tpr)).mean())
    assert sum(counts("missed")) == pytest.approx(missed, abs=0.55)


def test_thresholds_are_the_fronts_quantiles(demo_front, ax):
    bs.plots.thresholds(demo_front, budget=1400, marker="pcpt", ci_prob=0.5, ax=ax)
    draws = demo_front["marker_refer"].sel(budget=1500)
    ends = labelled(ax, "50% interval").get_segments()[1][:, 0]
    assert ends == pytest.approx(np.quantile(draws, [0.25, 0.75]))
    assert "1,500" in ax.get_xlabel()


def test_actions_agree_with_the_draws_cut_offs(demo_fit, demo_front, ax):
    point = demo_front.sel(budget=1500)
    shares = action_shares(demo_fit, point, 0)
    referred = [float((point["marker_refer"] < value).mean()) for value in shares.index]
    assert shares["refer"].tolist() == pytest.approx(referred, abs=0.12)
    assert shares["refer"].iloc[-1] > 0.8
    bs.plots.actions(demo_fit, demo_front, marker="MRI", budget=1500, ax=ax)
    negative, positive = (bar.get_height() for bar in labelled(ax, "Refer"))
    assert negative < 0.1 and positive > 0.9


def test_actions_show_a_level_that_the_optimum_splits(outside_fit):
    cohort = bs.synthetic.scenario("logistic", 400)
    cohort["x1"] = (cohort["x1"] > 0).astype(int)
    fit = outside_fit(bs.synthetic.scenario_study(), cohort, 250)
    point = fit.front(budget=250).isel(budget=0)
    tested = action_shares(fit, point, 0)["test"].values @ np.bincount(cohort["x1"]) / 400
    assert tested == pytest.approx(float(point["reach"].mean()), abs=0.02) and tested > 0.2


def test_the_decision_curve_is_net_benefit(demo_fit, demo_protocol, ax):
    bs.plots.decision_curve(demo_fit, demo_protocol, ax=ax)
    threshold, benefit = labelled(ax, "Every test").get_xydata()[25]
    referred = demo_fit.pathway.scored[-1].held_out > np.log(threshold / (1 - threshold))
    worth = np.where(demo_fit.cohort.outcome.values, 1, -threshold / (1 - threshold))
    assert benefit == pytest.approx(np.mean(referred * worth))


def test_the_surface_of_one_later_step_is_a_curve(outside_fit, ax):
    fit = outside_fit(bs.synthetic.scenario_study(), bs.synthetic.scenario("logistic", 200), 250)
    front = fit.front(max_reach=[{"x2": 1}, {"x2": 0}, {"x2": 0.3}])
    curve = labelled(bs.plots.reach_surface(front, ax=ax), "Posterior mean")
    assert curve.get_xdata().tolist() == [0, 0.3, 1]
    assert curve.get_ydata() == pytest.approx(front.fpr.mean(("chain", "draw")).values[[1, 2, 0]])


def test_a_studys_coefficients_are_those_known_at_the_step(outside_fit, ax):
    cohort = bs.synthetic.scenario("logistic", 200, steps=3)
    rules = outside_fit(bs.synthetic.scenario_study(3), cohort, 250).owl_rules(budget=2000)
    bs.plots.owl_coefficients(rules, step="x2", decision="rule_out", ax=ax)
    names = [label.get_text() for label in ax.get_yticklabels()]
    draws = rules["coefficient"].sel(step="x2", decision="rule_out", term=names)
    assert sorted(names) == ["x1", "x2"]
    assert labelled(ax, "Mean").get_xdata() == pytest.approx(draws.mean(("chain", "draw")).values)


def test_the_effect_follows_the_truth(trial_fit, ax):
    bs.plots.effect(trial_fit, trial_fit.rule(), covariate="x2", ax=ax)
    assert np.polyfit(*ax.lines[0].get_xydata().T, 1)[0] == pytest.approx(-2, abs=0.1)


def test_the_boundary_is_the_diagonal(trial_fit, ax):
    bs.plots.owl_boundary(trial_fit, trial_fit.rule(), covariates=["x1", "x2"], ax=ax)
    x, y = ax.collections[-1].get_paths()[0].vertices.T
    assert len(x) > 20 and x == pytest.approx(y, abs=0.1)


def test_without_axes_a_plot_makes_its_own(demo_fit):
    from matplotlib import pyplot

    ax = bs.plots.calibration(demo_fit, step="mps2")
    assert ax is pyplot.gca() and ax.get_xlabel().endswith("MPS2")
    pyplot.close()


def test_what_cannot_be_drawn_is_refused(demo_fit, demo_front, trial_fit, ax):
    with pytest.raises(bs.InputError, match="Did you mean 'MPS2'"):
        bs.plots.calibration(demo_fit, step="MPS", ax=ax)
    with pytest.raises(bs.InputError, match="surface"):
        bs.plots.reach_surface(demo_front, ax=ax)
    with pytest.raises(bs.InputError, match="two numeric"):
        bs.plots.owl_boundary(trial_fit, trial_fit.rule(), covariates=["x1"], ax=ax)


@given(st.text(), st.integers(6, 40), st.integers(1, 3))
def test_any_name_fits_its_place(name, width, lines):
    shown = short(name, width, lines).split("\n")
    assert len(shown) <= lines and all(len(line) <= width and line.isprintable() for line in shown)
