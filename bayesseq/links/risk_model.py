"""The PyMC model of a patient's risk given every test."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.special import expit

from bayesseq.cohort import Outcome
from bayesseq.cohort.sample import Sample
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import FeatureMap, map_features
from bayesseq.features.link_curve import LinkCurve
from bayesseq.links.clusters import add_intercepts, with_intercepts
from bayesseq.links.design import design_data, observe
from bayesseq.links.expansion import LARGE, add_expansion, expansion_data
from bayesseq.links.laplace import Laplace, empirical_bayes
from bayesseq.links.lock import one_at_a_time
from bayesseq.links.priors import Priors, add_prior, check_priors
from bayesseq.links.whitening import FourthRoot, whitened_normal, whitening_data
from bayesseq.support.arrays import Floats

__all__ = ["DEFAULT_PRIORS", "model_data", "model_key", "risk_features", "risk_model"]

_CEILING = 4.0  # on the prior standard deviation of the log-odds that one curve explains

# A scale is the standard deviation of the log-odds that a part of the model explains; a
# relevance multiplies one column's share of it. The gamma priors have mean 0.5 and much of their
# mass near zero, so that curves and interactions cost little where there are none.
DEFAULT_PRIORS: Priors = {
    "intercept": partial(pm.Normal, mu=0.0, sigma=2.5),
    "linear_scale": partial(pm.HalfStudentT, nu=4, sigma=2.0),
    "linear_relevance": partial(pm.LogNormal, mu=0.0, sigma=0.7),
    "smooth_scale": partial(pm.Gamma, alpha=0.25, beta=0.5, default_transform=FourthRoot()),
    "smooth_relevance": partial(pm.LogNormal, mu=0.0, sigma=0.7),
    "joint_scale": partial(pm.Gamma, alpha=0.25, beta=0.5, default_transform=FourthRoot()),
    # Nearly fixed: the link's curve resembles the others, and a free scale makes sampling slow.
    "link_scale": partial(pm.LogNormal, mu=-0.7, sigma=0.2),
    "cluster_scale": partial(pm.HalfStudentT, nu=4, sigma=1.0),
}


def model_key(feature_map: FeatureMap, patients: int) -> Hashable:
    """What models must share, their priors aside, to share a compilation."""
    kinds = tuple(block.kind for block in feature_map.blocks)
    return "risk", kinds, len(feature_map.block), patients >= LARGE


def risk_features(basis: Basis, values: Floats, sample: Sample) -> FeatureMap:
    """The model's features. Under the GP link, a large cohort also learns the link's shape."""
    plain = map_features(basis, values)
    if set(plain.kinds()) == {"linear"} or sample.likelihood_weights.sum() < max(
        LARGE, 15 * len(plain.block)
    ):
        return plain
    features = plain.with_ones(values)
    pilot, features = _approximate(plain, features, sample).mean, features[:, :-1]
    # Centring where the outcomes are informative frees the intercept from the coefficients.
    risk = expit(features @ pilot[:-1] + pilot[-1])
    centre = risk * (1 - risk) @ features / (risk @ (1 - risk))
    features -= centre
    pilot[-1] += centre @ pilot[:-1]
    return plain._replace(offset=plain.offset + centre).with_curve(LinkCurve.fit(features, pilot))


def model_data(feature_map: FeatureMap, values: Floats, sample: Sample) -> dict[str, np.ndarray]:
    """The values of the model's data for one complete table."""
    features = feature_map.with_ones(values)
    approximation = _approximate(feature_map, features, sample)
    risk = expit(features @ approximation.mean)
    approximation, of_clusters = with_intercepts(
        approximation, features, sample.outcome.filled, sample
    )
    kinds = [block.kind for block in feature_map.blocks]
    slopes = approximation.first(len(feature_map.block))
    large, outcome = len(values) >= LARGE, sample.outcome.filled[sample.design.known]
    return {
        **expansion_data(sample, approximation, np.ones((1, len(values)))),
        "features": np.ascontiguousarray(features.T[:-1], dtype=np.float32),
        **design_data(sample),
        **of_clusters,
        "separation": np.array(np.cov(risk, sample.outcome.filled)[0, 1] / outcome.var(ddof=1)),
        "amplitude": _amplitude(feature_map),
        "steepness": np.array([(k != "linear") / kinds.count(k) ** 0.5 / _CEILING for k in kinds]),
        "block": feature_map.block.astype(np.int64),
        **whitening_data("coefficient", slopes, feature_map.block if large else None),
    }


@one_at_a_time()
def risk_model(
    feature_map: FeatureMap,
    outcome: type[Outcome],
    data: dict[str, np.ndarray],
    priors: Priors | None = None,
) -> pm.Model:
    """Build the model whose log-odds of the outcome are ``intercept + coefficient @ features``."""
    priors = check_priors(priors, DEFAULT_PRIORS)
    coords = {"patient": np.arange(len(data["observed"])), "feature": feature_map.names()}
    with pm.Model(coords=coords) as model:
        # Reading the features is most of a gradient's cost, and this order and single precision,
        # which pm.Data would widen, cut it to a third.
        features = pytensor.shared(data["features"], "features")
        model.register_data_var(features, dims=("feature", "patient"))
        amplitude = pm.Data("amplitude", data["amplitude"], dims="feature")
        block = pm.Data("block", data["block"], dims="feature")

        pm.Data("separation", data["separation"])  # for the sampler
        add_expansion(data)

        scales = []
        for kind in dict.fromkeys(block.kind for block in feature_map.blocks):
            scale = add_prior(priors, f"{kind}_scale")
            if kind in ("joint", "link"):
                scales.append(scale[None])
                continue
            names = [
                feature_map.basis.columns[b.column].name
                for b in feature_map.blocks
                if b.kind == kind
            ]
            model.add_coord(f"{kind}_column", names)
            scales.append(scale * add_prior(priors, f"{kind}_relevance", f"{kind}_column"))
        # Where the outcomes are nearly separable, nothing else would stop the curves growing.
        scale, steepness = pt.concatenate(scales), pm.Data("steepness", data["steepness"])
        spread = (scale / pt.sqrt(pt.sqrt(1 + (scale * steepness) ** 4)))[block] * amplitude

        intercept = add_prior(priors, "intercept")
        coefficient = whitened_normal("coefficient", spread, data, dims="feature")
        log_odds = intercept + coefficient.astype("float32") @ features
        log_odds += add_intercepts(data, priors, pt.join(0, coefficient, intercept[None]))
        observe(outcome, log_odds, data, priors)
        pm.Deterministic("risk", pm.math.sigmoid(log_odds), dims="patient")
    return model


def _amplitude(feature_map: FeatureMap) -> Floats:
    """Each feature's share of its kind's scale, which the blocks of that kind divide."""
    kinds = [block.kind for block in feature_map.blocks]
    return feature_map.amplitude / np.sqrt([kinds.count(kind) for kind in feature_map.kinds()])


def _approximate(feature_map: FeatureMap, features: Floats, sample: Sample) -> Laplace:
    """A quick fit of the coefficients, intercept last."""
    start_sd = _amplitude(feature_map) * np.where(feature_map.kinds() == "linear", 1.5, 0.5)
    return empirical_bayes(
        features,
        sample.outcome.filled,
        sample.likelihood_weights,
        start_sd=np.append(start_sd, 2.5),
        block=np.append(np.where(feature_map.kinds() == "link", -1, feature_map.block), -1),
        group=np.unique([block.kind for block in feature_map.blocks], return_inverse=True)[1],
    )
