"""What if both low and high values of a marker are reassuring?

In this synthetic cohort the risk peaks in the middle of the markers' range. The default GP link
finds the peak; a logistic link cannot, and its protocol refers most of the healthy.
"""

import pandas as pd

import bayesseq as bs

study = bs.synthetic.scenario_study(steps=2)
cohort = bs.synthetic.scenario("unimodal", 600, seed=1)
new_patients = bs.synthetic.scenario("unimodal", 5000, seed=2)

protocols = {
    link: bs.fit(study, cohort, link=link, draws=500, seed=1).protocol(budget=500)
    for link in ("gp", "logistic")
}
print(protocols["gp"], end="\n\n")

along_marker = protocols["gp"].decide(pd.DataFrame({"x1": range(-3, 4)}, index=range(-3, 4)))
print(along_marker[["action", "risk"]].rename_axis("x1").round(2), end="\n\n")

held_out = pd.DataFrame(
    {link: protocol.evaluate(new_patients).table.loc["all"] for link, protocol in protocols.items()}
)
print("In 5,000 new patients:", held_out.loc[["tpr", "fpr", "expected_cost"]].round(3), sep="\n")
