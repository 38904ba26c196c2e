"""Running a calculator's own script on its own data, without a browser."""

import json
import re

import pandas as pd
import quickjs

DRIVER = """(text) => JSON.stringify(JSON.parse(text).map(([typed, done, lottery]) => {
  const { action, step, risk, note } = decide(RULE, typed, done, lottery ?? NaN);
  return { action, step, risk, note };
}))"""


def interpreted(page, columns, patients):
    """Type each patient's results into the page. The action is null for one that is refused."""
    data, script = re.findall(r"<script[^>]*>(.*?)</script>", page, re.DOTALL)
    context, steps = quickjs.Context(), json.loads(data)["steps"]
    context.eval(f"{script}\nconst RULE = {data};")

    def typed(column, value):
        if pd.isna(value) or value == "unobtainable":
            return "" if pd.isna(value) else value
        return str(column.levels.index(str(value)) if column.levels else value)

    asked, rows = {at for step in steps for at in step["columns"]}, []
    for patient in patients.to_dict("records"):
        texts = [typed(c, patient[c.name]) if at in asked else "" for at, c in enumerate(columns)]
        rows.append([texts, [True] * len(steps), patient.get("lottery")])
    return pd.DataFrame(json.loads(context.eval(DRIVER)(json.dumps(rows))), patients.index)
