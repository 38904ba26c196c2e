"""Study definitions, and reading and checking tables."""

from bayesseq.cohort import synthetic
from bayesseq.cohort.cohorts import Cohort, load_cohort
from bayesseq.cohort.columns import Column, encode
from bayesseq.cohort.imputation import impute
from bayesseq.cohort.outcomes.coding import Coding, encode_outcome
from bayesseq.cohort.reading.tables import TableSource, find_column, read_table
from bayesseq.cohort.study import Step, Study, Trial
from bayesseq.cohort.study_file import StudyFile, read_study_file
from bayesseq.cohort.trials import TrialData, arm_levels, load_trial

__all__ = [
    "Coding",
    "Cohort",
    "Column",
    "Step",
    "Study",
    "StudyFile",
    "TableSource",
    "Trial",
    "TrialData",
    "arm_levels",
    "encode",
    "encode_outcome",
    "find_column",
    "impute",
    "load_cohort",
    "load_trial",
    "read_study_file",
    "read_table",
    "synthetic",
]
