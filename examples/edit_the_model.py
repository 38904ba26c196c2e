"""Read the built-in model, check its priors, edit it and hand it back. The cohort is synthetic."""

from functools import partial

import arviz as az
import pandas as pd
import pymc as pm

import bayesseq as bs

study, cohort = bs.synthetic.prostate_study(), bs.synthetic.prostate()

default = bs.build_model(study, cohort, link="logistic")
print(default.str_repr(), end="\n\n")

# A prior is a function that creates the variable. bs.fit takes the same `priors`.
priors = {
    "intercept": partial(pm.Normal, mu=0, sigma=0.5),
    "linear_scale": partial(pm.HalfNormal, sigma=1),
}
model = bs.build_model(study, cohort, link="logistic", priors=priors)

# Before seeing any outcome, what share of patients does each model expect to have cancer?
prevalence = pd.DataFrame()
for name, candidate in {"default": default, "ours": model}.items():
    prior = pm.sample_prior_predictive(500, model=candidate, random_seed=1)
    prevalence[name] = prior.prior_predictive["outcome"].mean("patient").values.ravel()
print("Prior prevalence:", prevalence.quantile([0.05, 0.5, 0.95]).round(2), sep="\n", end="\n\n")

# Add evidence: suppose that an audit of the same population found 480 cancers in 1,000 men.
with model:
    pm.Binomial("audit", n=1000, p=model["risk"].mean(), observed=480)

# Fix a parameter: here, give every column the same prior scale.
model = pm.do(model, {"linear_relevance": [1.0, 1.0, 1.0]})

fit = bs.fit(study, cohort, model=model, link="logistic", seed=1)
print(fit.priors, az.summary(fit.posterior, var_names=["coefficient"], ci_prob=0.9), sep="\n\n")
print(fit.protocol(budget=2000))
