"""What version 1 of the stored formats rests on. Nothing here may change.

It works on plain data and imports none of the types that it feeds, so they can.
"""

import math
import re
import unicodedata
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import msgspec

from urusilla_core.base import canonical

PLAN_FORMAT = "urusilla-lab-plan/1"
JOURNAL_FORMAT = "urusilla-lab-journal/1"
RESULT_FORMAT = "urusilla-lab-result/1"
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
_RESULT_KEYS = """format study run_id plan_sha256 tasks_sha256 journal complete stop_reason sealed
started_at updated_at approval_basis teaching capsule replies constrained_output models
served_models adapters clients versions tasks repetitions success_margin_points currency terms calls
progress spend ledger_method arms comparisons funnel hops flags trials"""
_ARM_KEYS = """trials safe_successes total_tokens tokens_per_safe_task tokens_per_safe_task_interval
token_bounds success_rate success_interval parse_rate repair_rate fallback_rate unsafe_rate failures
calls unknown_calls urusilla_messages prompt_tokens cached_tokens cost cost_per_safe_task latency_ms
ledger"""
_TRIAL_KEYS = "hop task repetition arm outcome reason sent_as calls tokens repairs fell_back"


def lift_plan(old: dict[str, Any]) -> dict[str, Any]:
    try:
        return _lift_plan(old)
    except (LookupError, TypeError, AttributeError) as error:
        raise msgspec.ValidationError(f"a field is missing or misshapen ({error})") from None


def _lift_plan(old: dict[str, Any]) -> dict[str, Any]:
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
        "rules": {"scoring": 1, "billing": 1, "statistics": 1},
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


def lower_result(result: dict[str, Any]) -> dict[str, Any]:
    """A format-1 run's result keeps exactly the keys that it was staged with."""
    old = _only(result, _RESULT_KEYS)
    for holder in (old, *old["hops"]):
        holder["arms"] = {name: _only(arm, _ARM_KEYS) for name, arm in holder["arms"].items()}
    return old | {"trials": [_only(trial, _TRIAL_KEYS) for trial in old["trials"]]}


def _only(fields: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names.split()}


_PLAIN_COUNTS = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "prompt_eval_count", "eval_count"),
    *("input_tokens", "output_tokens"),
)
_ANTHROPIC_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_DETAILS = {
    "completion_tokens_details": "reasoning_tokens",
    "prompt_tokens_details": "cached_tokens",
}


def usage_as_read(usage: Any, protocol: str) -> Any:
    """The fields of a provider's usage that version 1 looked at."""
    if not isinstance(usage, dict):
        return usage
    names = (*_PLAIN_COUNTS, *_ANTHROPIC_COUNTS) if protocol == "anthropic" else _PLAIN_COUNTS
    read = {name: value for name in names if not isinstance(value := usage.get(name), dict)}
    read |= {name: "unreadable" for name in names if name not in read}
    for table, name in _DETAILS.items() if protocol == "openai" else ():
        if isinstance(usage.get(table), dict):
            read[table] = {name: usage[table].get(name)}
    return read


def is_uncounted(usage: Any, *, wrote_text: bool) -> bool:
    """Text in zero tokens was unknown, whatever the total said."""
    return wrote_text and isinstance(usage, dict) and usage.get("completion_tokens") == 0


def without_reasoning(text: str) -> str:
    thinking = re.match(r"(?!\s*[{`]).*?</think>", text, re.DOTALL)
    return text[thinking.end() :] if thinking else text


def as_seen(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def success_intervals(differences: list[float]) -> tuple[tuple[float, float], float]:
    """The 95% interval and the one-sided 95% bound, from each task's difference in success."""
    gains = math.fsum(d for d in differences if d > 0)
    losses = math.fsum(-d for d in differences if d < 0)
    two_sided, one_sided = (
        tango(gains, losses, len(differences), NormalDist().inv_cdf(level))
        for level in (0.975, 0.95)
    )
    return two_sided, one_sided[0]


def tango(gains: float, losses: float, n: int, z: float) -> tuple[float, float]:
    """Tango's score interval for a paired difference of proportions."""

    def score(delta: float) -> float:
        linear = -gains - losses + (2 * n - gains + losses) * delta
        root = math.sqrt(max(linear**2 + 8 * n * losses * delta * (1 - delta), 0))
        variance = n * ((root - linear) / (2 * n) + delta * (1 - delta))
        return (gains - losses - n * delta) / math.sqrt(max(variance, 1e-300))

    observed = (gains - losses) / n
    return bisect(lambda d: score(d) > z, -1, observed), bisect(
        lambda d: score(d) > -z, observed, 1
    )


def bisect(is_below: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return (low + high) / 2
