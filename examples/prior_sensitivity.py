"""Do the cut-offs and the front rest on the priors? The cohort is synthetic.

Power-scaling reweights the draws as if the prior, or the likelihood, were a little stronger or
weaker. It needs no refit. A value above 0.05 under `prior` calls for a look.
"""

from functools import partial

import pandas as pd
import pymc as pm

import bayesseq as bs

study, cohort = bs.synthetic.prostate_study(), bs.synthetic.prostate()
fit = bs.fit(study, cohort, seed=1)
front = fit.front(budget=[500, 2000])

of_front = fit.prior_sensitivity(front[["fpr", "sweet_spot"]])
of_thresholds = fit.prior_sensitivity(front[["risk_threshold", "marker_rule_out", "marker_refer"]])
of_protocol = fit.prior_sensitivity(fit.protocol(budget=2000).performance[["tpr", "fpr"]])

print(pd.concat([of_front, of_thresholds]).to_string())
print("\nThe adopted protocol:", of_protocol.to_string(), sep="\n")

# So few patients say little about curves and interactions. Does it matter? Refit almost without.
tight = partial(pm.HalfNormal, sigma=0.05)
refit = bs.fit(study, cohort, priors={"smooth_scale": tight, "joint_scale": tight}, seed=1)
fronts = {"default": front, "tight": refit.front(budget=[500, 2000])}
medians = pd.DataFrame(
    {
        name: result[["fpr", "risk_threshold", "marker_refer"]]
        .median(["chain", "draw"])
        .to_dataframe()
        .unstack()
        for name, result in fronts.items()
    }
)
print("\nMedians under each prior:", medians.round(3), sep="\n")
