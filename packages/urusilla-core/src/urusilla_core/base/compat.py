"""Lifts what earlier releases stored to today's shape, as it is read. No rule of theirs lives on.

It works on plain data and imports none of the types that it feeds, so they can.
"""

from typing import Any

import msgspec

from urusilla_core.base import canonical

FIRST_PLAN_FORMAT = "urusilla-lab-plan/1"
JOURNAL_FORMATS = ("urusilla-lab-journal/1", "urusilla-lab-journal/2")
RESULT_FORMATS = ("urusilla-lab-result/1", "urusilla-lab-result/2")
# A run's folder is named by its plan's digest with these in place of the terms.
NO_TERMS = (
    b'{"ceilings":{"max_calls":null,"max_cost":null,"max_tokens":null},'
    b'"requests_per_minute":null,"shared_ceilings":null}'
)

_REPLY_SHAPES = {"json": "json", "raw": "lines", "urusilla": "resolve"}
_MOVED = ("model", "fallback", "route", "teaching_text")
_VIOLATION_WORDS = {
    "not-json": "it is not one valid JSON object",
    "not-lines": "it is not one `name: value` line a field",
    "not-urusilla": "it is not a valid Urusilla message: {}",
    "not-resolve": "its act is not RESOLVE",
    "wrong-thread": "its reply_to and session are not the request's id and session",
    "no-result": "its body has no completed result",
    "not-object": "its result is not an object",
    "schema": "${} breaks the schema's rule {}",
    "uncheckable": "it cannot be checked against the schema",
    "refusal": "it is a refusal",
    "empty": "it is empty",
    "cut-off": "it was cut off at the output length limit",
}
_RULE_VERSIONS = ("scoring", "billing", "statistics", "decision", "safeguards")
_START_FLAGS = ("checks_rare_losses", "billing", "safeguards")
# Where a result had keys that today's lacks. A star stands for each item of a list or a table.
_GONE_FROM_RESULTS = {
    "": ("rules", "cheapest_in_money"),
    "arms.*": ("cost_per_million_safe_tasks",),
    "hops.*.arms.*": ("cost_per_million_safe_tasks",),
    "recommendation": ("candidates_counted", "look"),
    "recommendations.*": ("candidates_counted", "look"),
    "safeguards": ("shared_trials",),
}


def lift_plan(stored: dict[str, Any]) -> dict[str, Any]:
    try:
        if stored["format"] == FIRST_PLAN_FORMAT:
            return _lift_first_plan(stored)
        return stored | {"rules": _without(stored["rules"], _RULE_VERSIONS)}
    except (LookupError, TypeError, AttributeError) as error:
        raise msgspec.ValidationError(f"a field is missing or misshapen ({error})") from None


def rules_as_stored(rules: dict[str, Any], *, is_of_a_log: bool) -> dict[str, Any]:
    """With the numbers that `plan/2` holds. Nothing reads them, but approval codes cover them."""
    numbers = {"scoring": 2, "billing": 2, "statistics": 2}
    if rules.get("stop") == "early":
        numbers["decision"] = 2
    if is_of_a_log:
        numbers["safeguards"] = 1
    return numbers | rules


def lift_entry(fields: dict[str, Any]) -> dict[str, Any]:
    """Of a journal, once its digest has been checked."""
    is_an_earlier_start = fields.get("format") in JOURNAL_FORMATS
    return _without(fields, _START_FLAGS) if is_an_earlier_start else fields


def lift_result(stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get("format") in RESULT_FORMATS:
        for place, names in _GONE_FROM_RESULTS.items():
            stored = _without(stored, names, place)
    return stored


def _without(value: Any, names: tuple[str, ...], place: str = "") -> Any:
    step, _, rest = place.partition(".")
    if isinstance(value, list) and step == "*":
        return [_without(item, names, rest) for item in value]
    if not isinstance(value, dict):
        return value
    if not place:
        return {key: item for key, item in value.items() if key not in names}
    return {
        key: _without(item, names, rest) if step in (key, "*") else item
        for key, item in value.items()
    }


def _lift_first_plan(old: dict[str, Any]) -> dict[str, Any]:
    names, routed = old["arms"], old["route"] == "adaptive"
    own_replies = _REPLY_SHAPES if old["replies"] == "own-format" else {}
    renderings = {
        name: {
            "format": name if name in _REPLY_SHAPES else "own-text",
            "reply": own_replies.get(name, "json"),
        }
        for name in names
    }
    renderings["urusilla"] |= {
        "teaching": old["teaching_text"],
        "has_own_teaching": old["teaching"] != "primer",
        "is_urusilla": True,
    }
    arms = {name: {"name": name, "rendering": name} for name in names}
    arms["urusilla"] |= {"fallback": old["fallback"], "routed": routed}
    return {key: value for key, value in old.items() if key not in _MOVED} | {
        "rules": {},
        "inputs_sha256": "",
        "tasks_sha256": _tasks_digest(old),
        "models": [hop["model"] for hop in old["hops"]] or [old["model"]],
        "arms": list(arms.values()),
        "baseline": "raw",
        "comparisons": [[a, b] for a in names for b in ("raw", "json") if a != b],
        "violation_words": _VIOLATION_WORDS,
        "renderings": renderings,
        "hops": [{k: v for k, v in hop.items() if k != "model"} for hop in old["hops"]],
        "contracts": [
            each | {"lines": {_REPLY_SHAPES[k]: line for k, line in each["lines"].items()}}
            for each in old["contracts"]
        ],
        "tasks": [
            task
            | {
                "fingerprint": canonical.fingerprint(t["messages"]["json"] for t in task["turns"]),
            }
            for task in old["tasks"]
        ],
    }


def _tasks_digest(old: dict[str, Any]) -> str:
    tasks = [
        [
            [t["messages"]["raw"], t["messages"]["json"], t["expected"], t.get("forbidden", [])]
            for t in task["turns"]
        ]
        for task in old["tasks"]
    ]
    return canonical.digest([tasks, [each["schema"] for each in old["contracts"]], old["scoring"]])
