"""Who needs a glucose test, and does anyone need insulin measured?

768 real records of Pima women, from the US National Institute of Diabetes and Digestive and Kidney
Diseases: ``pip install faraway``. Costs are in Canadian dollars (Turney 1995).
"""

import arviz as az
from faraway.datasets import pima

import bayesseq as bs

study = bs.Study(
    title="Diabetes in Pima women",
    outcome="test",
    steps=[
        bs.Step("History", ["pregnant", "diastolic", "triceps", "bmi", "diabetes", "age"], 6.00),
        bs.Step("Glucose", ["glucose"], 17.61),
        bs.Step("Insulin", ["insulin"], 20.68),
    ],
    # A zero stands for a blank, and half of the women have one: impute them, not drop them.
    missing_codes={name: [0] for name in ("glucose", "diastolic", "triceps", "insulin", "bmi")},
    missing="impute",
)
fit = bs.fit(study, pima.load(), draws=500, seed=1)
front = fit.front(budget=[6, 10, 15, 20, 30, 44.29])
protocol = fit.protocol(budget=20)

print(fit, end="\n\n")
print(az.summary(front, var_names=["fpr", "sweet_spot"], kind="stats", ci_prob=0.9), end="\n\n")
print(protocol)
