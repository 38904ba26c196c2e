import re
import subprocess
import sys
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesseq as bs

NASTY = ("<script>alert(1)</script>", "$x$", "=1+1")


def quantiles(draws, ci_prob=0.9):
    values = np.ravel(draws)
    return [values.mean(), *np.quantile(values, [(1 - ci_prob) / 2, (1 + ci_prob) / 2])]


def numbers(cell):
    cleaned = cell.replace(",", "").replace("−", "-")
    return [float(number) for number in re.findall(r"[-+]?[\d.]+", cleaned)]


def plots_of(html):
    found = re.findall(r'<figure id="(\w+)-plot">(.*?)<(?:figcaption|/figure)', html, re.DOTALL)
    return dict(found)


def drawn_text(svg):
    return [unescape(text) for text in re.findall(r"<text[^>]*>(.*?)</text>", svg)]


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


@pytest.fixture(scope="module")
def page(demo_fit, demo_protocol, demo_front):
    return bs.report(demo_fit, protocol=demo_protocol, front=demo_front)


@pytest.fixture(scope="module")
def trial_page(trial_fit):
    return bs.report(trial_fit)


def test_the_pages_figures_are_the_saved_datasets(page, demo_fit, cells, tmp_path):
    demo_fit.save(tmp_path / "results.nc", **page.results)
    with xr.open_datatree(tmp_path / "results.nc", engine="h5netcdf") as tree:
        saved = tree.load()
    own, prevalence = saved["performance"], saved["performance"]["prevalence"]

    def close(cell, draws, within):
        expected = quantiles(draws)
        assert numbers(cell) == pytest.approx(expected[: len(numbers(cell))], abs=within)
        assert len(numbers(cell)) == 3 or expected[2] - expected[1] < 2 * within

    missed, needless, cost = cells(page.html, "options")["This protocol"]
    close(missed, 1000 * prevalence * (1 - own["tpr"]), 0.5)
    close(needless, 1000 * (1 - prevalence) * own["fpr"], 0.5)
    close(cost, 1000 * own["expected_cost"], 500)
    for name, (_, needless, _) in cells(page.html, "options").items():
        close(needless, 1000 * (1 - prevalence) * saved["options"]["fpr"].sel(option=name), 0.5)
    shown = cells(page.html, "performance")
    for label, name in (("Sensitivity", "tpr"), ("Negative predictive value", "npv")):
        close(shown[label][0], 100 * own[name], 0.05)
    for kind in ("everyone", "sequential"):
        for name, row in cells(page.html, f"comparison-{kind}").items():
            strategy = saved["comparison"].to_dataset().sel(strategy=name)
            close(row[0], strategy["expected_cost"], 0.5)
            close(row[1], 100 * strategy["fpr"], 0.05)
            close(row[2], 100 * strategy["fpr_difference"], 0.05)
    for name, row in cells(page.html, "assurance_levels").items():
        level = saved["assurance_levels"]["tpr"].sel(assurance=numbers(name)[0] / 100)
        close(row[0], 100 * level, 0.05)
    for step in ("MPS2", "MRI"):
        close(cells(page.html, "flow")[step][0], 1000 * own["reach"].sel(later_step=step), 0.51)
    row = page.tables["front"].loc[1000, ["fpr", "fpr_lower", "fpr_upper"]]
    assert row.tolist() == pytest.approx(quantiles(saved["front"]["fpr"].sel(budget=1000)))


def test_a_trials_figures_are_its_rules(trial_page, trial_fit, cells):
    rule, shown = trial_fit.rule(), cells(trial_page.html, "performance")
    (gain,) = shown[f"Gain of this rule over {rule.constant_arm} for all"]
    assert numbers(gain) == pytest.approx(quantiles(rule.performance.gain_over_constant), abs=0.005)
    assert "Give new if" in trial_page.html
    assert set(plots_of(trial_page.html)) == {
        "subgroups",
        "calibration",
        "effect",
        "boundary",
        "front",
        "coefficients",
    }


def test_testing_everyone_has_the_protocols_assurance(page, demo_fit):
    everyone = page.results["options"].sel(option="Every test for everyone")
    assert (everyone["tpr"] >= 0.9).mean() >= 0.9
    assert everyone["expected_cost"].values == pytest.approx(demo_fit.study.costs.sum())


def test_the_scorecard_is_shown_with_its_price(page, demo_fit, cells):
    card = demo_fit.protocol(budget=2000, form="scorecard")
    shown = cells(page.html, "forms")["Scorecard"][1]
    assert numbers(shown) == pytest.approx(quantiles(100 * card.performance.fpr), abs=0.05)
    pd.testing.assert_frame_equal(page.tables["scorecard"], card.scorecard())
    cut_offs = demo_fit.protocol(budget=2000, form="cutoffs")
    gain = float((cut_offs.performance["fpr"] - card.performance["fpr"]).mean())
    better = card if gain > 0.01 else cut_offs  # the simpler, where they are near
    pd.testing.assert_frame_equal(page.tables["paper"], better.scorecard())
    section = page.html.split("A version for use on paper")[1].split("</section>")[0]
    assert "rule out if" in section.lower() and "the risk is" not in section


@pytest.mark.parametrize("kind", ["study", "trial"])
def test_the_interval_probability_reaches_every_table_and_plot(
    kind, page, trial_page, demo_fit, demo_protocol, demo_front, trial_fit
):
    if kind == "study":
        wide = page
        narrow = bs.report(demo_fit, protocol=demo_protocol, front=demo_front, ci_prob=0.5)
    else:
        wide, narrow = trial_page, bs.report(trial_fit, ci_prob=0.5)
    assert "90% interval" not in narrow.html
    assert narrow.html.count("50% interval") == wide.html.count("90% interval") > 4
    checked = 0
    for name, table in narrow.tables.items():
        for lower in table.filter(regex="_lower$"):
            upper = lower.replace("_lower", "_upper")
            before, after = (t[upper] - t[lower] for t in (wide.tables[name], table))
            assert (after <= before).all() and (before.max() < 0.02 or after.sum() < before.sum())
            checked += 1
    assert checked > 5
    before = plots_of(wide.html)
    for name, svg in plots_of(narrow.html).items():
        if name not in ("flow", "actions", "boundary"):  # these show no interval
            shapes = [re.findall(r'<path d="(.*?)"', s, re.DOTALL) for s in (svg, before[name])]
            assert "50% interval" in drawn_text(svg) and shapes[0] != shapes[1]


def test_the_page_stands_alone_and_says_that_the_demo_is_synthetic(page):
    found = elements(page.html)
    links = {v for _, a in found for k, v in a.items() if k in ("src", "href", "xlink:href")}
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not re.search(r"url\((?!#)|@import", page.html)
    identifiers = [attributes["id"] for _, attributes in found if "id" in attributes]
    assert len(identifiers) == len(set(identifiers))
    assert "Synthetic data: no real patients" in page.html
    assert page.failure is None and "NOT CONVERGED" not in page.html


def test_names_stay_text_and_no_patient_is_in_the_files(outside_fit, cells, tmp_path):
    cohort = bs.synthetic.scenario("logistic", 300, steps=3)
    cohort = cohort.rename(columns=dict(zip(("x1", "x2", "x3"), NASTY, strict=True)))
    cohort["number"] = [f"PT-{n:04}" for n in range(300)]
    steps = [bs.Step(name, [name], cost) for name, cost in zip(NASTY, (1, 2, 3), strict=True)]
    where = {"number": cohort["number"].tolist()}
    study = bs.Study("y", steps, id="number", where=where, title="</title><script>{{ 7 * 7 }}")
    fit = outside_fit(study, cohort, draws=250)
    protocol = fit.protocol()
    html = bs.report(fit, protocol=protocol, front=fit.front(budget=[1, 3, 6])).html
    assert "script" not in {tag for tag, _ in elements(html)}
    assert "{{ 7 * 7 }}" in html and list(cells(html, "accuracy")) == list(NASTY)
    assert {"$x$", "=1+1"} <= set(drawn_text(plots_of(html)["flow"]))
    assert "$x$: refer above" in drawn_text(plots_of(html)["thresholds"])
    assert "All get $x$" in drawn_text(plots_of(html)["front"])
    protocol.save(tmp_path / "protocol.json")
    for text in (html, (tmp_path / "protocol.json").read_text()):
        assert "PT-0" not in text
        written = set(re.findall(r"\d\.\d{6}", text))
        theirs = cohort[list(NASTY)].map(lambda value: f"{abs(value):.9f}"[:8])
        assert theirs.isin(written).sum(axis="columns").max() < 2
    # A plot of patients would have a mark for each.
    assert max(svg.count("<use") for svg in plots_of(html).values()) < 50


def test_a_trials_names_stay_text(outside_trial):
    fit, patients = outside_trial(("<script>", "$x$"), id="number")
    patients["site"] = np.where(patients.index % 2, "<script>", "B")
    html = bs.report(fit, validation=patients, by="site").html
    assert "script" not in {tag for tag, _ in elements(html)} and "PT-0" not in html
    for name, svg in plots_of(html).items():
        named = {text.partition(":")[0] for text in drawn_text(svg)}
        assert name in ("calibration", "front") or {"<script>", "$x$"} <= named
    with pytest.raises(bs.InputError, match="identifier"):
        bs.report(fit, validation=patients, by="Number")


def test_a_poor_fit_is_marked_on_the_page_and_every_plot(outside_fit, outside_trial):
    with pytest.warns(bs.ConvergenceWarning):
        cohort = bs.synthetic.scenario("logistic", 200)
        fits = outside_fit(bs.synthetic.scenario_study(), cohort, 15), outside_trial(draws=15)[0]
    for fit in fits:
        page = bs.report(fit)
        assert "NOT CONVERGED" in page.failure and "<title>NOT CONVERGED" in page.html
        assert "The recommended" not in page.html and "FAILED" in page.html
        assert page.html.count(">NOT CONVERGED</text>") == page.html.count("<svg") > 3


@pytest.mark.parametrize(
    ("steps", "keys", "request_", "expected"),
    [
        (1, {}, {}, "outside model"),
        (8, {}, {"budget": 9000}, "8 of the 255 tried"),
        (2, {"max_fpr": 0.1}, {"max_reach": {"x2": 0.4}}, "Refer no one"),
        (2, {"prevalence": 0.1, "referral_cost": 900}, {"budget": 900}, "tests and referrals"),
        (2, {"min_tpr": 0.999}, {}, "refer everyone."),
    ],
)
def test_every_kind_of_study_has_a_page(outside_fit, steps, keys, request_, expected):
    study = bs.Study("y", bs.synthetic.scenario_study(steps).steps, **keys)
    fit = outside_fit(study, bs.synthetic.scenario("logistic", 300, steps), draws=250)
    page = bs.report(fit, protocol=fit.protocol(**request_), front=fit.front(budget=[700, 900]))
    assert expected in page.html
    assert not re.search(r"\b(nan|inf|None)\b", re.sub("<[^>]*>", " ", page.html))
    flow, headline = page.tables["flow"].sum(), page.tables["options"].iloc[0]
    assert flow["ruled_out"] + flow["referred"] == pytest.approx(1000, abs=0.1)
    for mistake in ("missed", "needless"):
        assert flow[mistake] == pytest.approx(headline[mistake], abs=0.1)


def test_other_protocols_patients_and_a_surface_join_the_page(demo_fit, demo_protocol, cells):
    cheap, others = demo_fit.protocol(budget=300), bs.synthetic.prostate(200, seed=5)
    surface = demo_fit.front(max_reach=[{"MPS2": 1}, {"MRI": 0}, {"MPS2": 0}, {"MRI": 0.2}])
    page = bs.report(
        demo_fit,
        protocol=demo_protocol,
        protocols={"Cheap": cheap},
        front=surface,
        validation=others,
        by="mri",
    )
    assert page.tables["options"].loc["Cheap", "fpr"] == pytest.approx(
        float(cheap.performance.fpr.mean()), abs=1e-4
    )
    extra = demo_protocol.performance.expected_cost - cheap.performance.expected_cost
    shown = cells(page.html, "differences")["Cheap"][2]
    assert numbers(shown) == pytest.approx(quantiles(extra), abs=0.6)
    assert cells(page.html, "validation")["1"][0] == str(others["mri"].sum())
    assert "surface" in plots_of(page.html)


def test_results_of_another_fit_are_refused(demo_fit, demo_protocol, trial_fit, outside_fit):
    cohort = bs.synthetic.prostate(seed=3)
    other = outside_fit(demo_fit.study, cohort.assign(risk=cohort["mps2"].clip(0.01, 0.99)))
    with pytest.raises(bs.InputError, match="not adopted from this fit"):
        bs.report(other, protocol=demo_protocol)
    with pytest.raises(bs.InputError, match="not a front"):
        bs.report(demo_fit, front=demo_protocol.performance)
    with pytest.raises(bs.InputError, match="protocol does not apply"):
        bs.report(trial_fit, protocol=demo_protocol)
    with pytest.raises(bs.InputError, match="ci_prob"):
        bs.report(demo_fit, ci_prob=90)


def test_a_page_is_saved_and_shown_in_a_notebook(page, tmp_path):
    page.save(tmp_path / "new" / "report.html")
    assert (tmp_path / "new" / "report.html").read_text(encoding="utf-8") == page.html
    ((_, frame),) = elements(page._repr_html_())
    assert frame["srcdoc"] == page.html


def test_report_can_be_called_after_its_package_is_imported():
    script = """
import inspect, bayesseq.reporting.page, bayesseq as bs
from bayesseq import report
assert inspect.isfunction(bs.report)
assert "protocol" in inspect.signature(report).parameters and bs.plots.front
try:
    bs.report(None)
except bs.InputError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "A report needs a fit" in done.stdout, done.stderr


def test_practice_is_compared_in_other_patients_in_the_study_s_own_words(known_fit, cells):
    table, others = (bs.synthetic.scenario("logistic", 1500, seed=seed) for seed in (1, 2))
    steps = bs.synthetic.scenario_study().steps
    study = bs.Study("y", steps, currency="€", names={"x1": "<b>Marker</b>"})
    fit = known_fit(study, table)
    today = bs.practice(study, {"x1": {"refer": {"x1": {"above": -1}}, "otherwise": "rule_out"}})
    protocol = fit.protocol(budget=300, form="cutoffs")
    html = bs.report(fit, protocol=protocol, protocols={"Today": today}, validation=others).html
    ours = protocol.decide(others)["action"] == "refer"
    expected = 100 * (1 * ours - (others["x1"] > -1))[others["y"] == 0].mean()
    _, fpr, cost = cells(html, "validation-differences")["Today"]
    assert float(fpr.split()[0].replace("−", "-")) == pytest.approx(expected, abs=0.051)
    assert cost.startswith("€") and cells(html, "validation")["all"][0] == "1,500"
    assert "&lt;b&gt;Marker&lt;/b&gt; is" in html and "<b>Marker" not in html
