from . import baselines as baselines
from .api import build_model as build_model
from .api import fit as fit
from .api import from_draws as from_draws
from .api import load as load
from .cohort import File as File
from .cohort import Step as Step
from .cohort import Study as Study
from .cohort import Trial as Trial
from .cohort import synthetic as synthetic
from .cross_validation import cross_validate as cross_validate
from .reporting import plots as plots
from .reporting.page import report as report
from .rules.practice import practice as practice
from .rules.protocol import Protocol as Protocol
from .rules.treatment import TreatmentRule as TreatmentRule
from .sequential.fit import Fit as Fit
from .support.errors import ConvergenceWarning as ConvergenceWarning
from .support.errors import InputError as InputError
from .treatment.fit import TrialFit as TrialFit
from .treatment.pairs import fit_pairs as fit_pairs

__version__: str
