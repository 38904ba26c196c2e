"""Which link predicts better, and are its risks calibrated? The cohort is synthetic.

Writes calibration.png and loo-calibration.png. ArviZ may warn of high Pareto k for a few patients:
here they are mostly those in the tails, whose outcomes are all but certain.
"""

import arviz as az

import bayesseq as bs

study = bs.synthetic.scenario_study(steps=2)
cohort = bs.synthetic.scenario("unimodal", 600, seed=1)

trees = {
    link: bs.fit(study, cohort, link=link, draws=500, seed=1).to_datatree(
        log_likelihood=True, posterior_predictive=True
    )
    for link in ("gp", "logistic")
}
loo = {link: az.loo(tree, pointwise=True) for link, tree in trees.items()}
print(loo["gp"], end="\n\n")

ranking = az.compare(loo)
print(ranking)

best = trees[ranking.index[0]]
az.plot_ppc_pava(best, ci_prob=0.9).savefig("calibration.png")
az.plot_loo_pava(best, ci_prob=0.9).savefig("loo-calibration.png")
