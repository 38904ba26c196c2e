import pymc as pm

from bayesseq.links.priors import describe_priors


def model_with(rate):
    with pm.Model() as model:
        centre = pm.Normal("centre", 1, 3)
        pm.Normal("slope", centre, pm.Gamma("scale", alpha=0.25, beta=rate))
    return model


def test_derived_parameters_are_shown_so_that_different_priors_read_differently():
    assert describe_priors(model_with(0.5)).splitlines() == [
        "centre ~ Normal(1, 3)",
        "scale ~ Gamma(0.25, 2)",
        "slope ~ Normal(centre, scale)",
    ]
    assert "Gamma(0.25, 0.2)" in describe_priors(model_with(5))


def test_a_model_with_a_fixed_parameter_can_be_described():
    fixed = pm.do(model_with(0.5), {"scale": 1.0})
    assert [line.split("(")[0] for line in describe_priors(fixed).splitlines()] == [
        "centre ~ Normal",
        "slope ~ Normal",
    ]
