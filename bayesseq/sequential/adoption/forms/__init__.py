"""The forms of protocol."""

from bayesseq.sequential.adoption.forms.full import FullLearner
from bayesseq.sequential.adoption.forms.scorecard.learner import CardLearner
from bayesseq.sequential.adoption.learner import Learner

__all__ = ["FORMS"]

FORMS: dict[str, type[Learner]] = {"full": FullLearner, "scorecard": CardLearner}
