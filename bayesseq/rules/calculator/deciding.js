// From what was typed to an answer, as `decide` would give it.

const UNOBTAINABLE = "unobtainable";
const NUMBER = /^(?:([<≤])=?|([>≥])=?)?\s*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)$/i;
const DECIMAL_OR_THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

// Gives a `value`, NaN for a blank; and any other values that may be the true one, or a `fault`.
function readField(rule, field, typed) {
  if (typed === UNOBTAINABLE) return { value: NaN, tried: field.possible, unobtainable: true };
  const text = typed.trim().replace("−", "-");
  if (!text) return { value: NaN };
  if (field.levels.length) return { value: Number(text) };
  const [, below, above, digits] = text.match(NUMBER) ?? [];
  let value = Number(digits?.replace(",", "."));
  if (!Number.isFinite(value) || DECIMAL_OR_THOUSANDS.test(digits)) return { value: NaN, fault: "unclear" };
  const sign = below ? -1 : above ? 1 : 0, [low, high] = field.range;
  value += rule.beyond * sign * Math.abs(value || 1);
  if (field.blanks.includes(value)) return { value: NaN };
  if (value < (low ?? -Infinity) || value > (high ?? Infinity)) return { value: NaN, fault: "implausible" };
  return sign && field.possible ? { value, tried: [value, Math[sign < 0 ? "min" : "max"](...field.possible)] } : { value };
}

// The last action, and its `step`; -1 if the first step's results are not all known.
function follow(rule, values, done, lottery) {
  let found = { action: TEST, step: -1 };
  for (const [step, { columns, stage }] of rule.steps.entries()) {
    if (!done[step] || columns.some((at) => Number.isNaN(values[at]))) break;
    found = { ...STAGES[stage.kind](stage, values, lottery), step };
    if (found.action !== TEST) break;
  }
  return found;
}

// `typed` has a text for each field, and `done` says which steps have been taken.
function decide(rule, typed, done, lottery = NaN) {
  const read = rule.fields.map((field, at) => readField(rule, field, typed[at] ?? ""));
  for (const { columns } of rule.steps.filter((step) => step.columns.some((at) => read[at].unobtainable))) {
    for (const at of columns.filter((at) => Number.isNaN(read[at].value) && !read[at].fault)) {
      read[at] = readField(rule, rule.fields[at], UNOBTAINABLE);
    }
  }
  const faults = read.map((each) => each.fault);
  if (faults.some(Boolean)) return { action: null, faults };
  const count = read.reduce((product, each) => product * (each.tried?.length ?? 1), 1);
  const tooMany = count > rule.mostTried;
  let patients = [[]];
  for (const { value, tried = [value] } of read) {
    patients = patients.flatMap((known) => (tooMany ? tried.slice(0, 1) : tried).map((x) => [...known, x]));
  }
  const found = patients.map((values) => follow(rule, values, done, lottery));
  const boldness = (each) => Math.abs(each.action - rule.safe);
  const cautious = found.reduce((best, each) => (boldness(each) < boldness(best) ? each : best));
  const lost = rule.steps.findIndex((step) => step.columns.some((at) => read[at].unobtainable));
  if (lost < 0 || found.every((each) => each.step < lost)) return { ...cautious, faults };
  const alike = (each) => each.action === cautious.action && (each.action !== TEST || each.step === cautious.step);
  const agreed = !tooMany && found.every(alike);
  const { action, step } = agreed ? cautious : { action: rule.safe, step: lost };
  return { action, step, faults, note: rule.steps[lost].unobtainable[Number(agreed)] };
}
