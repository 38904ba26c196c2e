"""The papers' own estimators, to compare against."""

from bayesseq.baselines.checks import coefficients as coefficients
from bayesseq.baselines.checks import outlier_check as outlier_check
from bayesseq.baselines.classical import neyman_pearson as neyman_pearson
from bayesseq.baselines.classical import sprt as sprt
from bayesseq.baselines.estimator import plug_in as plug_in
from bayesseq.baselines.outcome_weighted import owl as owl
