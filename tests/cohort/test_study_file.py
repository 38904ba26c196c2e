from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesseq import InputError, Step, Study, Trial, synthetic
from bayesseq.cohort import load_cohort, load_trial, read_study_file

MODELS = Path(__file__).parents[2] / "models"
STEP = '[[steps]]\nname = "Échographie"\ncolumns = ["us"]\ncost = 50\n'
TEXT = f'outcome = "cancer"\nbudget = 60\nseed = 0\n{STEP}'
TRIAL = 'outcome = "y"\narm = "a"\ncovariates = ["x"]\n'


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode("cp1252"),
        TEXT.replace(" ", "\u00a0").encode(),
    ],
    ids=["plain", "bom", "utf-16", "windows", "no-break spaces"],
)
def test_a_study_file_is_read_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "study.toml").write_bytes(saved)
    file = read_study_file(path)
    assert file.spec == Study("cancer", [Step("Échographie", "us", 50)])
    assert (file.budget, file.seed, file.draws, file.link) == (60, 0, None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("budget", "budjet"), "Did you mean 'budget'"),
        (TEXT + "assurance = 0.9", "'assurance' is inside a step"),
        (TEXT.replace("60", "40"), "below the cost"),
        (TEXT.replace("[[steps]]", "[steps]"), "double brackets"),
        (TEXT.replace('"cancer"', "“cancer”"), "line 1.*straight quotes"),
        ("max_reach = {}\n" + TEXT, "budget or max_reach"),
        ('link = "linear"\n' + TEXT, "'gp' or 'logistic'"),
        ("draws = 0\n" + TEXT, "draws: "),
        ("chains = true\n" + TEXT, "chains: "),
        ('kernel = "linear"\n' + TEXT, "belongs to a trial"),
        (TRIAL + "budget = 10", "belongs to a study"),
        (TRIAL + 'link = "probit"', "'gp' or 'linear'"),
        ("a = " + "[" * 5000, "not a study file|not valid TOML"),
        ("# nothing yet", "'outcome' is required"),
    ],
    ids=lambda value: value[-25:],
)
def test_no_key_is_ignored(tmp_path, text, message):
    (path := tmp_path / "study.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"study.toml: .*({message})"):
        read_study_file(path)


def test_from_toml_names_the_right_class():
    with pytest.raises(InputError, match=r"Trial\.from_toml"):
        Study.from_toml(MODELS / "actg175.toml")


def test_the_prostate_files_are_the_synthetic_studies():
    assert Study.from_toml(MODELS / "prostate.toml") == synthetic.prostate_study()
    assert Study.from_toml(MODELS / "prostate-two-step.toml") == synthetic.prostate_study(2)


def test_heart_loads_as_it_is(shared):
    path = shared / "data" / "heart.csv"
    cohort = load_cohort(Study.from_toml(MODELS / "heart.toml"), path)
    raw = pd.read_csv(path, na_values="?")
    assert cohort.outcome.values.tolist() == (raw["num"] > 0).tolist()
    np.testing.assert_array_equal(cohort.values[:, 4], raw["chol"].replace(0, np.nan))
    assert cohort.describe().loc["thal"].tolist() == ["categorical", "3, 6, 7", 486]


def test_cleveland_has_its_297_complete_patients(shared):
    study = Study.from_toml(MODELS / "heart-cleveland.toml")
    with pytest.warns(UserWarning, match="6 of 303"):
        cohort = load_cohort(study, shared / "data" / "heart.csv")
    assert (len(cohort), cohort.outcome.values.sum()) == (297, 137)


def test_actg175_compares_two_of_four_arms(shared):
    data = load_trial(Trial.from_toml(MODELS / "actg175.toml"), shared / "data" / "actg175.csv")
    assert (data.treated.sum(), (~data.treated).sum()) == (522, 524)
