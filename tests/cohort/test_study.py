import pickle
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from bayesseq import InputError, Step, Study, Trial

STEPS = [Step("History", ["age", "sex"], 4), Step("PSA", "psa", 20), Step("MRI", ["mri"], cost=400)]
STUDY = Study(outcome="cancer", steps=STEPS)
TRIAL = {"outcome": "y", "arm": "arm", "covariates": ["age"]}


def test_columns_and_costs_follow_the_steps():
    assert STUDY.columns == ("age", "sex", "psa", "mri")
    assert STUDY.step_columns == ((0, 1), (2,), (3,))
    assert STUDY.costs.tolist() == [4, 20, 400]


def test_exactly_one_target_is_set():
    assert (STUDY.min_tpr, STUDY.max_fpr) == (0.9, None)
    rule_in = Study("cancer", STEPS, max_fpr=0.05)
    assert (rule_in.min_tpr, rule_in.max_fpr) == (None, 0.05)


@pytest.mark.parametrize(
    "spec",
    [
        Study("y", STEPS, max_fpr=0.1, positive=np.arange(1, 3), missing_codes={"psa": 0}),
        Study("y", STEPS, positive=True, where={"site": ["a", 2.5]}, title="Zürich"),
        Trial(**TRIAL, treatment=np.int64(1), control="usual", propensity=0.25),
        Trial(**TRIAL, propensity="estimate", adjust="cd40"),
    ],
)
def test_definitions_survive_json_and_pickle(spec):
    copies = [
        type(spec).model_validate(spec.model_dump(mode="json")),
        type(spec).model_validate_json(spec.model_dump_json()),
        pickle.loads(pickle.dumps(spec)),
    ]
    assert {spec, *copies} == {spec}


def test_definitions_are_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        STUDY.min_tpr = 0.5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"min_trp": 0.9}, "Unknown key 'min_trp'. Did you mean 'min_tpr'"),
        ({"min_tpr": 90}, "min_tpr: .* For 90%, write 0.9"),
        ({"min_tpr": 0.9, "max_fpr": 0.1}, "not both"),
        ({"prevalence": float("nan")}, "prevalence: .*finite"),
        ({"referral_cost": -1}, "referral_cost: .*zero or more"),
        ({"referral_cost": True}, "referral_cost: .*number"),
        ({"missing": "ignore"}, "missing: .*'drop' or 'impute'"),
        ({"categorical": ["mrj"]}, "categorical: .*Did you mean 'mri'"),
        ({"categorical": "mri", "numeric": "mri"}, "'mri' is named twice"),
        ({"missing_codes": {"pas": [0]}}, "missing_codes: .*Did you mean 'psa'"),
        ({"positive": []}, "positive: The list is empty"),
        ({"positive": [[1]]}, "positive, entry 1: A label is"),
        ({"positive": 1, "negative": [0, 1.0]}, "listed twice"),
        ({"negative": 0}, "give `positive` as well"),
        ({"outcome": "PSA"}, "'PSA' is named twice"),
        ({"outcome": None}, "'outcome' is required"),
        ({"steps": []}, "steps: The list is empty"),
        ({"steps": [STEPS[0], Step("history", "x", 1)]}, "step 'history' is named twice"),
        ({"steps": [STEPS[0], {"name": "b", "columns": "x"}]}, "entry 2: .*'cost' is required"),
        ({"steps": [{"name": "b", "colums": "x", "cost": 1}]}, "Did you mean 'columns'"),
        ({"steps": [Step(f"s{t}", f"x{t}", 1) for t in range(9)]}, "steps: 9, and the limit is 8"),
        ({"steps": [Step("a", [f"x{j}" for j in range(201)], 1)]}, "the limit is 200"),
    ],
)
def test_a_bad_study_is_refused_by_key(keys, message):
    keys = {"outcome": "cancer", "steps": STEPS} | keys
    for build in (lambda: Study(**keys), lambda: Study.model_validate(keys)):
        with pytest.raises(InputError, match=message):
            build()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"treatment": 1, "control": "1.0"}, "both"),
        ({"propensity": 1}, "propensity: .*below 1"),
        ({"propensity": [0.5]}, "propensity: Give a probability"),
        ({"adjust": ["age"]}, "'age' is named twice"),
        ({"covariates": ["y"]}, "'y' is named twice"),
    ],
)
def test_a_bad_trial_is_refused_by_key(keys, message):
    with pytest.raises(InputError, match=message):
        Trial(**TRIAL | keys)


def test_a_budget_must_pay_for_the_first_step():
    assert STUDY.limit(np.int64(4)).budget == 4.0
    with pytest.raises(InputError, match="below the cost of 'History'"):
        STUDY.limit(3.99)
    for budget in (np.inf, np.nan, "100", True):
        with pytest.raises(InputError, match="finite number"):
            STUDY.limit(budget)


def test_reach_limits_are_in_step_order():
    assert STUDY.limit(max_reach={"mri": 0.25}).reach == (1, 0.25)
    for limits, message in [
        ({"MIR": 0.2}, "Did you mean 'MRI'"),
        ({"History": 0.2}, "every patient"),
        ({"MRI": 25}, "from 0 to 1"),
        ([0.5, 0.2], "maps the name"),
    ]:
        with pytest.raises(InputError, match=message):
            STUDY.limit(max_reach=limits)


def test_the_layer_imports_no_heavy_library():
    code = "import sys, bayesseq.cohort.synthetic; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pandas" in loaded
    assert {"scipy", "numba", "xarray", "pymc", "matplotlib"}.isdisjoint(loaded)
