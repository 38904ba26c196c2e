"""No page or rule tells of one patient."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.support.disclosure import pooled


@given(st.lists(st.integers(0, 12), max_size=6))
def test_no_group_that_is_shown_or_left_over_is_small(sizes):
    groups = pooled(sizes)
    assert sorted(at for group in groups for at in group) == np.flatnonzero(sizes).tolist()
    assert all(sum(sizes[at] for at in group) >= min(5, sum(sizes)) for group in groups)


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
def test_filters_and_lone_patients_stay_out_of_the_page_and_the_rule(tmp_path):
    table = bs.synthetic.scenario("logistic", 301)
    table = table.assign(
        doctor=["Dr Secret"] * 300 + ["Dr Other"],
        job=["astronaut"] + ["clerk", "nurse", "nurse"] * 100,
    )
    steps = [bs.Step("A", ["x1", "job"], 1), bs.Step("B", "x2", 10)]
    study = bs.Study(bs.synthetic.scenario_study().outcome, steps, where={"doctor": "Dr Secret"})
    draws = np.tile(table["risk"][:300], (2, 20, 1))
    fit = bs.from_draws(study, table, draws, link="logistic", seed=1)
    (protocol := fit.protocol()).save(tmp_path / "protocol.json")
    page = bs.report(fit, protocol=protocol, validation=table, by="job")
    assert "Secret" not in page.html + (tmp_path / "protocol.json").read_text()
    for name in ("patients", "subgroups"):
        assert page.tables[name].loc["job"].index.tolist() == ["astronaut or clerk", "nurse"]
    assert page.tables["validation"].index.tolist() == ["all", "nurse"]
