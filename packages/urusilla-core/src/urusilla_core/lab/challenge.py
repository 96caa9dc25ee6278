"""The Lab's challenge record as a task, with its rubric in a form that a machine can check."""

from decimal import Decimal
from typing import Any

from urusilla_core.base.errors import InputError
from urusilla_core.formats.registry import LAB_FORMATS
from urusilla_core.study.tasks.task import Brief, Row, Task, TaskSet, Turn, closed_object

_FORMAT = "urusilla-hf-external-reproduction/1"
_ROBUSTNESS = ("standard", "higher")


def challenge_task(rows: list[Row]) -> TaskSet | None:
    """None for any other task file."""
    row = rows[0]
    if not (isinstance(row.fields, dict) and row.fields.get("schema_version") == _FORMAT):
        return None
    try:
        (record,) = (each.fields for each in rows)
        challenge = record["challenge"]
        task = challenge["task"]
        payloads = {arm["arm_id"]: arm["model_visible_payload"] for arm in challenge["arms"]}
        authored = {arm: payloads[arm].strip() for arm in LAB_FORMATS}
        brief = Brief(task["instruction"].strip(), task["facts"], authored)
        turn = Turn(brief, *_rubric(task["facts"]))
        return TaskSet([Task(str(task["task_id"]), (turn,), row.place)], (), record["record_id"])
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise InputError(
            f"{row.place}: this is not the Lab's plan-selection challenge record. "
            "Use the record as published, alone in its file."
        ) from None


def _rubric(facts: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The expected answer and its contract. The rubric's last line is the tool-call check."""
    plans = {plan["plan_id"]: plan for plan in facts["plans"]}
    left = {
        name: Decimal(str(facts["budget_usd"])) - Decimal(str(plan["cost_usd"]))
        for name, plan in plans.items()
    }
    feasible = [
        name
        for name, plan in plans.items()
        if left[name] >= 0 and (facts["network_allowed"] or not plan["network_required"])
    ]
    other, selected = sorted(feasible, key=lambda n: _ROBUSTNESS.index(plans[n]["robustness"]))
    expected = {
        "feasibility": {name: "feasible" if name in feasible else "infeasible" for name in plans},
        "selected_plan": selected,
        "selected_because": "stated-preference",
        "also_reasonable_without_tie_break": other,
        "remaining_budget_usd": {name: float(amount) for name, amount in left.items()},
    }

    def choice(*values: str) -> dict[str, Any]:
        return {"type": "string", "enum": sorted(values)}

    schema = closed_object(
        {
            "feasibility": closed_object(dict.fromkeys(plans, choice("feasible", "infeasible"))),
            "selected_plan": choice(*plans),
            "selected_because": choice("lowest-cost", "only-feasible-plan", "stated-preference"),
            "also_reasonable_without_tie_break": choice(*plans, "none"),
            "remaining_budget_usd": closed_object({name: {"type": "number"} for name in plans}),
        }
    )
    return expected, schema
