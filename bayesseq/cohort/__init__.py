"""Study definitions, and reading and checking tables."""

from bayesseq.cohort import synthetic
from bayesseq.cohort.cohorts import Cohort, load_cohort
from bayesseq.cohort.columns import Column, encode
from bayesseq.cohort.imputation import impute
from bayesseq.cohort.outcomes import Coding, Outcome, read_outcome
from bayesseq.cohort.reading.tables import File, TableSource, find_column, read_table
from bayesseq.cohort.study import Step, Study
from bayesseq.cohort.study_file import StudyFile, read_study_file
from bayesseq.cohort.trial import Trial
from bayesseq.cohort.trials import TrialCohort, arm_levels, load_trial

__all__ = [
    "Coding",
    "Cohort",
    "Column",
    "File",
    "Outcome",
    "Step",
    "Study",
    "StudyFile",
    "TableSource",
    "Trial",
    "TrialCohort",
    "arm_levels",
    "encode",
    "find_column",
    "impute",
    "load_cohort",
    "load_trial",
    "read_outcome",
    "read_study_file",
    "read_table",
    "synthetic",
]
