"""A hierarchical model of four hospitals, written by hand in PyMC and passed to `from_draws`.

Run ``python models/heart_hospitals.py heart.csv`` on the UCI heart disease data (Janosi,
Steinbrunn, Pfisterer and Detrano; CC BY 4.0), laid out as heart.toml describes. It writes
hospitals.nc and hospitals.json.

The hospitals differ in how many patients have disease and in what each finding means. A protocol
can use only the steps' columns, so `site` belongs to step 1, and the protocol serves these four
hospitals alone. The tests are those that all four recorded; costs are in Canadian dollars
(Turney 1995).
"""

import sys

import arviz as az
import pandas as pd
import pymc as pm

import bayesseq as bs

STUDY = bs.Study(
    title="Coronary artery disease, a hierarchical model of four hospitals",
    outcome="num",
    positive=[1, 2, 3, 4],
    categorical=["cp"],
    steps=[
        bs.Step("History", ["site", "age", "sex", "cp"], cost=4.00),
        bs.Step("Treadmill", ["exang", "oldpeak"], cost=89.30),
    ],
)


def hospital_model(patients: pd.DataFrame) -> pm.Model:
    """Logistic regression whose intercept and slopes vary by hospital, with partial pooling."""
    findings = patients[["age", "sex", "cp", "exang", "oldpeak"]]
    terms = pd.get_dummies(findings, columns=["cp"], drop_first=True, dtype=float)
    terms = (terms - terms.mean()) / terms.std()
    site, sites = pd.factorize(patients["site"], sort=True)

    with pm.Model(
        coords={"patient": patients.index, "site": sites, "term": terms.columns}
    ) as model:
        # The data pin down each hospital's intercept, so it is centred; its slopes are not.
        baseline = pm.Normal("baseline", 0, 1.5)
        baseline_sd = pm.Gamma("baseline_sd", mu=1, sigma=0.5)
        intercept = pm.Normal("intercept", baseline, baseline_sd, dims="site")

        slope = pm.Normal("slope", 0, 1, dims="term")
        slope_sd = pm.HalfNormal("slope_sd", 0.25)
        slopes = slope + slope_sd * pm.Normal("departure", 0, 1, dims=("site", "term"))

        log_odds = intercept[site] + (slopes[site] * terms.to_numpy()).sum(axis=1)
        pm.Deterministic("risk", pm.math.sigmoid(log_odds), dims="patient")
        pm.Bernoulli("disease", logit_p=log_odds, observed=patients["num"] > 0, dims="patient")
    return model


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    patients = pd.read_csv(sys.argv[1], na_values="?").dropna(subset=list(STUDY.columns))
    trace = pm.sample(
        500, chains=4, target_accept=0.9, model=hospital_model(patients), random_seed=1
    )
    print(az.summary(trace, var_names=["intercept", "slope", "slope_sd"], ci_prob=0.9))

    # The GP basis has interactions, which a hospital's own slopes need.
    fit = bs.from_draws(
        STUDY, patients, trace.posterior["risk"], sample_stats=trace.sample_stats, link="gp", seed=1
    )
    front = fit.front(budget=[4, 20, 40, 60, 93.3])
    print(az.summary(front, var_names=["fpr"], kind="stats", ci_prob=0.9))

    protocol = fit.protocol(budget=40)
    print(protocol)
    fit.save("hospitals.nc", front=front, performance=protocol.performance)
    protocol.save("hospitals.json")

    # One made-up history, as it would be judged in each hospital.
    sites = sorted(patients["site"].unique())
    new = pd.DataFrame({"site": sites, "age": 50, "sex": 1, "cp": 2}, index=sites)
    decisions = bs.load("hospitals.json").decide(new)
    print(decisions)
