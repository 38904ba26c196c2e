"""From your own PyMC model to a front and a protocol. The cohort is synthetic.

Draws from Bambi or Stan go the same way. models/heart_hospitals.py is a larger example.
"""

import arviz as az
import numpy as np
import pymc as pm
from scipy.special import logit

import bayesseq as bs

study, cohort = bs.synthetic.prostate_study(), bs.synthetic.prostate()

# Both scores are probabilities, so they enter as log-odds, and no test may lower the risk.
terms = np.column_stack([logit(cohort["pcpt"]), logit(cohort["mps2"]), cohort["mri"]])
with pm.Model(coords={"patient": cohort.index, "term": ["pcpt", "mps2", "mri"]}):
    slope = pm.HalfNormal("slope", 1.5, dims="term")
    log_odds = pm.Normal("intercept", 0, 2) + (terms - terms.mean(axis=0)) @ slope
    pm.Deterministic("risk", pm.math.sigmoid(log_odds), dims="patient")
    pm.Bernoulli("cancer", logit_p=log_odds, observed=cohort["cancer"], dims="patient")
    trace = pm.sample(500, chains=4, random_seed=1)

fit = bs.from_draws(study, cohort, trace.posterior["risk"], sample_stats=trace.sample_stats, seed=1)
print(fit, end="\n\n")

front = fit.front(budget=[500, 1000, 2000])
print(az.summary(front, var_names=["fpr", "marker_refer"], kind="stats", ci_prob=0.9), end="\n\n")

protocol = fit.protocol(budget=2000)
print(protocol, protocol.decide(bs.synthetic.prostate(seed=1)[["pcpt"]].head()), sep="\n\n")
