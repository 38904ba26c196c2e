"""The forms of protocol."""

from bayesseq.sequential.adoption.forms.cutoffs import CutoffLearner
from bayesseq.sequential.adoption.forms.full import FullLearner
from bayesseq.sequential.adoption.forms.scorecard import CardLearner
from bayesseq.sequential.adoption.learner import Learner

__all__ = ["FORMS"]

FORMS: dict[str, type[Learner]] = {
    "full": FullLearner,
    "cutoffs": CutoffLearner,
    "scorecard": CardLearner,
}
