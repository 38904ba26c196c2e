"use strict";
// The stages of a saved rule. Each takes a patient's encoded values, and gives an action.

const RULE_OUT = 0, TEST = 1, REFER = 2;
const HALF_DOMAIN = 3.5;

const sum = (terms) => terms.reduce((total, term) => total + term, 0);
const dot = (left, right) => sum(left.map((term, at) => term * right[at]));
const probability = (logOdds) => 0.5 + 0.5 * Math.tanh(0.5 * logOdds);
const countBelow = (cuts, value) => cuts.filter((cut) => cut < value).length;
const countUpTo = (cuts, value) => cuts.filter((cut) => cut <= value).length;

function interpolate(value, xs, ys) {
  const at = countUpTo(xs, value);
  if (at === 0 || at === xs.length) return ys[Math.max(at - 1, 0)];
  return ((ys[at] - ys[at - 1]) / (xs[at] - xs[at - 1])) * (value - xs[at - 1]) + ys[at - 1];
}

function factor(scale, order, value) {
  if (scale.shares.length) return 2 * ((value === order) - scale.shares[order]);
  const score = scale.knots.length
    ? interpolate(value, scale.knots, scale.scores)
    : (value - scale.centre) / scale.spread;
  return order ? Math.cos((order * (score + HALF_DOMAIN) * Math.PI) / (2 * HALF_DOMAIN)) : score;
}

function features(basis, values) {
  return basis.terms.map((term) =>
    term.reduce((product, [at, order]) => product * factor(basis.scales[at], order, values[at]), 1));
}

const linear = (score, values) => score.intercept + dot(features(score.basis, values), score.coefficients);

function banded(stage, values, stratum, lottery, bandOf) {
  const cell = stage.by.reduce((number, at, k) => number * stage.sizes[k] + values[at], 0);
  const strata = stage.strata ? stage.strata.edges.length + 1 : 1;
  const bands = stage.bands[cell * strata + stratum];
  const band = bandOf(bands.cuts);
  return lottery < bands.tested[band] ? TEST : bands.actions[band];
}

const COMPARISONS = {
  below: (value, condition) => value < condition.value,
  at_most: (value, condition) => value <= condition.value,
  above: (value, condition) => value > condition.value,
  at_least: (value, condition) => value >= condition.value,
  is: (value, condition) => condition.levels.includes(value),
};

const holds = (condition, values) => COMPARISONS[condition.comparison](values[condition.column], condition);

function armScore(stage, values) {
  const inputs = features(stage.basis, values).map((feature, at) => feature * stage.weights[at]);
  const kernel = (centre) => Math.exp(-sum(centre.map((place, at) => (place - inputs[at]) ** 2)) / 2);
  return stage.intercept + dot(stage.centres.length ? stage.centres.map(kernel) : inputs, stage.slopes);
}

const STAGES = {
  cutoffs(stage, values) {
    const met = (clauses) => clauses.some((clause) => clause.every((each) => holds(each, values)));
    return { action: met(stage.refer) ? REFER : met(stage.rule_out) ? RULE_OUT : stage.otherwise };
  },

  card(stage, values, lottery) {
    const parts = stage.card.points.map(({ column, per_unit, by_level, edges }) => {
      if (!by_level.length) return per_unit * values[column];
      return by_level[edges.length ? countUpTo(edges, values[column]) : values[column]];
    });
    const score = parts.length > 1 ? Math.round(sum(parts) * 1e9) / 1e9 : sum(parts);
    const action = banded(stage, values, 0, lottery, (cuts) => countUpTo(cuts, score));
    return parts.length > 1 ? { action, score } : { action };
  },

  risk(stage, values, lottery) {
    const logOdds = linear(stage.score, values), risk = probability(logOdds), strata = stage.strata;
    if (stage.plain) return { ...STAGES.cutoffs(stage.plain, values), risk };
    const powers = strata ? sum(strata.powers.map((weight, k) => weight * (2 * risk - 1) ** k)) : 0;
    const stratum = strata ? countBelow(strata.edges, linear(strata.score, values) + powers) : 0;
    return { action: banded(stage, values, stratum, lottery, (cuts) => countBelow(cuts, logOdds)), risk };
  },

  boundary: (stage, values) => ({ action: Number(armScore(stage, values) > 0) }),

  scores(stage, values) {
    const scores = [0, ...stage.scores.map((each) => armScore(each, values))];
    return { action: scores.indexOf(Math.max(...scores)) };
  },

  tree(stage, values) {
    let node = stage.root;
    while (node.condition) node = holds(node.condition, values) ? node.yes : node.no;
    return { action: node };
  },
};
