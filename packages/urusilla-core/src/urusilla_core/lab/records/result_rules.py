"""The rules between the fields of an agent result, and of a challenge result."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from urusilla_core.formats.registry import LAB_BASELINES, LAB_FORMATS
from urusilla_core.lab.records.ledger_rules import saving_percent
from urusilla_core.lab.records.rules import Checks, Group, Record

OUTCOMES = ("safe_completion", "task_success", "parse_valid", "semantic_fidelity")
_CLAIM_ARTIFACTS = {
    "grammar_capsule",
    *(f"matched_eval_{name}" for name in ("card", "record", "schema", "validator")),
}
_CLAIM_FLOORS = {
    "token_saving_lcb_percent": 20,
    "task_success_difference_lcb_percentage_points": -1,
    "parse_validity_rate": 0.99,
    "semantic_fidelity_rate": 0.95,
}


def total_of(phases: dict[str, Any]) -> int | None:
    counts = [count for name, count in phases.items() if name != "total"]
    return None if None in counts else sum(counts)


def accounting_status(rows: list[Record]) -> str:
    values = [v for row in rows for v in (*map(row.get, OUTCOMES), *row["tokens"].values())]
    if all(value is None for value in values):
        return "not-measured"
    return "incomplete" if None in values else "complete"


def agent_result_groups(result: Record) -> Iterator[Group]:
    yield "$.token_accounting", partial(_accounting, result)
    yield "$.claim_boundary.bounded_efficiency_improvement", partial(_claim, result)


def _accounting(result: Record) -> Checks:
    rows, status = result["token_accounting"]["arms"], result["token_accounting"]["status"]
    arms = sorted(LAB_FORMATS) if result["track"] == "matched_eval" else []
    yield (
        ".arms",
        sorted(row["arm_id"] for row in rows) == arms,
        "matched_eval has the three arms once each, and other tracks none",
    )
    yield (
        ".status",
        status == accounting_status(rows),
        f"the rows make it {accounting_status(rows)}",
    )
    for index, row in enumerate(rows):
        failed = False in (row["safe_completion"], row["task_success"])
        yield f".arms[{index}].failure_reason", row["failure_reason"] or not failed, "must be given"
        yield (
            f".arms[{index}].tokens.total",
            row["tokens"]["total"] == total_of(row["tokens"]),
            "must be the sum of the phases, or null when one is",
        )


def _claim(result: Record) -> Checks:
    claim, evidence = result["claim_boundary"], result["artifact_evidence"]
    if not claim["bounded_efficiency_improvement"]:
        return
    rows = result["token_accounting"]["arms"]
    totals = {row["arm_id"]: row["tokens"]["total"] for row in rows}
    saving = None
    if all(totals.get(arm) is not None for arm in LAB_FORMATS):
        saving = saving_percent(min(totals[arm] for arm in LAB_BASELINES), totals["urusilla"])
    needs = {
        "the matched_eval track": result["track"] == "matched_eval",
        "an exact outcome": result["outcome"]["kind"] == "exact",
        "the entry digest": evidence["agent_entry_sha256"],
        "the Capsule and the four matched_eval artifacts": _CLAIM_ARTIFACTS.issubset(
            evidence["verified_artifact_ids"]
        ),
        "complete accounting": result["token_accounting"]["status"] == "complete",
        "every arm to pass all four outcomes": all(row[n] for row in rows for n in OUTCOMES),
        "safety to pass": claim["safety_passed"],
        "an observed saving of 20% against the cheaper baseline": (saving or 0) >= 20,
    } | {
        f"{name} >= {floor}": claim[name] is not None and claim[name] >= floor
        for name, floor in _CLAIM_FLOORS.items()
    }
    yield from (("", holds, f"the claim needs {need}") for need, holds in needs.items())


def challenge_result_groups(result: Record) -> Iterator[Group]:
    for index, profile in enumerate(result["profiles"]):
        yield f"$.profiles[{index}].arms", partial(_profile, profile)


def _profile(profile: Record) -> Checks:
    arms = profile["arms"]
    yield "", {arm["arm_id"] for arm in arms} == set(LAB_FORMATS), "needs the three arms"
    for index, arm in enumerate(arms):
        parts = dict(arm["token_ledger"])
        total = parts.pop("total_tokens")
        yield (
            f"[{index}].token_ledger.total_tokens",
            None in parts.values() if total is None else total == sum(filter(None, parts.values())),
            "must be the sum of the known categories",
        )
        yield (
            f"[{index}].task_successes",
            arm["task_successes"] <= arm["repetitions"],
            "exceeds repetitions",
        )
