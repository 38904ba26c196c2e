// The page: one step at a time. No answer outlives a change to the results behind it.

function start() {
  const rule = JSON.parse(document.getElementById("rule").textContent);
  const form = document.querySelector("form"), answer = document.getElementById("answer");
  const steps = [...form.querySelectorAll("fieldset")], lottery = form.elements.lottery;
  const input = (at) => form.elements[`field-${at}`];
  const controls = (step) => [...step.querySelectorAll("input, select")];

  function complain(control, fault, objection) {
    const message = document.getElementById(`${control.name}-fault`);
    message.textContent = objection ?? (fault ? form.dataset[fault] : "");
    control.setAttribute("aria-invalid", Boolean(fault));
  }

  function withdraw(after) {
    answer.hidden = true;
    steps.forEach((step, number) => {
      if (number <= after) return;
      step.hidden = true;
      step.querySelector(".outcome").textContent = "";
      for (const control of controls(step)) {
        if (control.type === "checkbox") control.checked = false;
        else control.value = "", complain(control, null);
      }
    });
    steps[after].querySelector(".outcome").textContent = "";
  }

  function submit() {
    const done = steps.map((step) => !step.hidden), last = done.lastIndexOf(true), typed = [];
    rule.steps.forEach(({ columns }, number) => {
      const lost = steps[number].querySelector("[type=checkbox]")?.checked;
      for (const at of columns) typed[at] = lost && !input(at).value.trim() ? UNOBTAINABLE : input(at).value;
    });
    const ticket = lottery ? readField(rule, { levels: [], blanks: [], range: [0, 1] }, lottery.value).value : 0;
    const found = decide(rule, typed, done, ticket);
    if (lottery) complain(lottery, Number.isNaN(ticket) ? "lottery" : null);
    for (const at of rule.steps.slice(0, last + 1).flatMap((step) => step.columns)) {
      const { value, fault, unobtainable } = readField(rule, rule.fields[at], typed[at]);
      const objection = fault === "implausible" ? rule.fields[at].objection.join(typed[at].trim()) : null;
      complain(input(at), fault ?? (Number.isNaN(value) && !unobtainable ? "blank" : null), objection);
    }
    const wrong = form.querySelector("[aria-invalid=true]");
    if (wrong) return wrong.focus();
    const words = rule.steps[found.step].says[found.action];
    const basis = found.note ?? (found.score !== undefined ? `${form.dataset.score} ${found.score}.`
      : found.risk !== undefined ? `${form.dataset.risk} ${(100 * found.risk).toPrecision(3)}%.` : "");
    if (found.action === TEST && rule.safe !== null) {
      steps[found.step].querySelector(".outcome").textContent = `${words}. ${basis}`;
      steps[found.step + 1].hidden = false;
      return (controls(steps[found.step + 1])[0] ?? form.querySelector("button")).focus();
    }
    answer.querySelector("h2").textContent = words;
    answer.querySelector("p").textContent = basis;
    answer.hidden = false;
    answer.focus();
  }

  form.addEventListener("input", (event) => {
    withdraw(Math.max(steps.indexOf(event.target.closest("fieldset")), 0));
    if (event.target.type !== "checkbox") complain(event.target, null);
  });
  form.addEventListener("submit", (event) => (event.preventDefault(), submit()));
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("select")) event.preventDefault(), submit();
  });
  form.addEventListener("reset", () => {
    withdraw(0);
    for (const control of controls(steps[0])) if (control.type !== "checkbox") complain(control, null);
    controls(steps[0])[0]?.focus();
  });
}

if (typeof document !== "undefined") start();
