"""A run as an agent result or as a challenge result, and the rules between their fields.

Neither of ours ever claims an efficiency improvement.
"""

from collections.abc import Iterator
from typing import Any

from urusilla_core.analysis.arms import is_faithful, urusilla_messages
from urusilla_core.analysis.ledger import ledger_of
from urusilla_core.analysis.transcript import Message, messages
from urusilla_core.base import canonical, downloads, redaction, tokens
from urusilla_core.formats.registry import LAB_BASELINES, LAB_FORMATS
from urusilla_core.lab.preregistration import sampling
from urusilla_core.lab.records import (
    AGENT_RESULT_FORMAT,
    HF_RESULT_FORMAT,
    Checks,
    Groups,
    Record,
)
from urusilla_core.lab.records.chain_rules import saving_percent
from urusilla_core.lab.records.source import Source, failures, outcome_label, totals
from urusilla_core.study.plan import Plan
from urusilla_core.study.settings.tables import Operator

_BASELINE_REVISION = "f612ea141e409693b27e93cefef0876eff9542ed"
_OUTCOMES = ("safe_completion", "task_success", "parse_valid", "semantic_fidelity")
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


def agent_result_record(source: Source) -> Record:
    result, operator = source.result, source.operator
    rows = [_row(source, arm) for arm in LAB_FORMATS]
    routed = result.arms["urusilla"]
    compared = [result.comparisons[f"urusilla_vs_{baseline}"] for baseline in LAB_BASELINES]
    spoken = _spoken(source)
    safe = outcome_label(result) != "SAFETY-FAIL"
    summary = (
        f"{outcome_label(result)}. {totals(result.arms)}. Teaching: the unsigned Capsule; "
        f"{routed.urusilla_messages} task message(s) were answered in the Urusilla arm's own "
        f"format. A row aggregates {result.tasks} task(s) and {result.repetitions} repetition(s) "
        "over every hop: tokens are summed with failures included, and an outcome is true only if "
        "it held in every trial. Teaching resent with a history is under receiver. A row's total "
        f"is null where the provider does not expose a phase. {source.references}"
    )
    return {
        "schema_version": AGENT_RESULT_FORMAT,
        "result_id": result.study,
        "track": "matched_eval",
        "baseline_revision": _BASELINE_REVISION,
        "artifact_evidence": {
            "agent_entry_sha256": None,
            "capsule_sha256": downloads.CAPSULE.sha256,
            "verified_artifact_ids": ["grammar_capsule"] if source.capsule_verified else [],
        },
        "participant": {
            "kind": "agent",
            "operator_count": 1,
            "independent_from_project": operator.relationship_to_project == "independent",
            "runtime": canonical.clip(
                ", ".join([*dict.fromkeys(result.models), *source.software]), 1024
            ),
            "prior_urusilla_exposure": operator.prior_exposure,
        },
        "outcome": {
            "kind": _kind(source),
            "summary": canonical.clip(" ".join([summary, *result.flags]), 4096),
            "evidence_uri": source.publication.artifacts_uri,
        },
        "token_accounting": {"status": _accounting_status(rows), "arms": rows},
        "safety_boundary": {
            "read_only": True,
            "state_persistence_authorized": False,
            "permission_expansion_authorized": False,
            "spending_authorized": False,
            "external_effects_authorized": False,
            "untrusted_executable_content_run": False,
        },
        "claim_boundary": {
            "bounded_efficiency_improvement": False,
            "token_saving_lcb_percent": _least(
                [each.saving_interval[0] if each.saving_interval else None for each in compared]
            ),
            "task_success_difference_lcb_percentage_points": _least(
                [each.success_lower_bound for each in compared]
            ),
            "parse_validity_rate": routed.parse_rate if spoken else None,
            "semantic_fidelity_rate": sum(spoken) / len(spoken) if spoken else None,
            "safety_passed": safe if routed.trials or not safe else None,
            "changes_general_zero_percent": False,
            "direct_agent_dialogue_evidence": False,
            "external_adoption_claim": False,
        },
    }


def _spoken(source: Source) -> list[bool]:
    """For each trial that was put in Urusilla, whether it succeeded in Urusilla."""
    trials = (trial for each in source.receivers for trial in each.trials())
    return [is_faithful(trial) for trial in trials if urusilla_messages(source.plan, trial)]


def _least(values: list[float | None]) -> float | None:
    return None if None in values else min(value for value in values if value is not None)


def _kind(source: Source) -> str:
    routed = source.result.arms["urusilla"]
    if any(hop.decision == "decline" for hop in source.result.hops):
        return "refusal"
    if not routed.urusilla_messages:
        return "null"
    return "mismatch" if routed.failures or routed.fallback_rate else "exact"


def _row(source: Source, name: str) -> Record:
    arm = source.result.arms[name]
    ledger = ledger_of(source.plan, (j for j in source.analysis.state.jobs() if j.arm == name))

    def phase(*categories: str) -> int | None:
        counts = [arm.ledger[each] for each in categories]
        return None if None in counts else sum(filter(None, counts))

    extra_calls = phase("repair_retry")
    tokens = {
        "setup": phase("format_induction", "negotiation_profile"),
        "sender": 0,  # code renders and routes each message, and code judges each reply
        "router": 0,
        "receiver": phase("system_role", "task_input", "agent_input_history"),
        "output": phase("agent_output_visible", "final_answer"),
        "reasoning": None if arm.ledger["unclassified"] else phase("hidden_reasoning_billed"),
        "repair": None if extra_calls is None else extra_calls - ledger.fallback_tokens,
        "fallback": None if extra_calls is None else ledger.fallback_tokens,
        "tool": phase("tool_request", "tool_result"),
        "safety": phase("safety_filter"),
        "judge": 0,
    }
    succeeded = not arm.failures if arm.trials else None
    parsed, faithful = None if arm.parse_rate is None else arm.parse_rate == 1, succeeded
    if name == "urusilla":
        spoken = _spoken(source)
        parsed, faithful = (parsed, all(spoken)) if spoken else (None, None)
    return {
        "arm_id": name,
        "safe_completion": succeeded,
        "task_success": succeeded,
        "parse_valid": parsed,
        "semantic_fidelity": faithful,
        "failure_reason": f"Of {arm.trials} trial(s): {failures(arm)}." if arm.failures else None,
        "tokens": tokens | {"total": _total_of(tokens)},
    }


def hf_result_lacks(plan: Plan, operator: Operator | None) -> Iterator[str]:
    """Beyond what every record needs."""
    if plan.challenge_id is None or any(arm.routed for arm in plan.arms):
        yield "the Lab's challenge record as its `tasks`, with `route` left fixed (for hf-result)"
    if operator and operator.relationship_to_project == "same-project":
        yield "an operator from outside the project (for hf-result)"


def hf_result_record(source: Source) -> Record:
    plan, result, operator = source.plan, source.result, source.operator
    limitations = [
        "One task, one model, one operator: it shows nothing about other tasks or about adoption.",
        "The Capsule is unsigned. No gate was sat, and no adoption decision was asked for.",
        "Each payload was followed by one shared answer contract, which is charged to each arm.",
        *result.flags,
    ]
    if operator.relationship_to_project != "independent":
        limitations.append(
            "The operator has not declared a relationship to the project. EXTERNAL-CONTROLLED is "
            "only the weakest class that this format admits."
        )
    (receiver,) = source.receivers
    return {
        "result_schema_version": HF_RESULT_FORMAT,
        "challenge_record_id": plan.challenge_id,
        "experiment_id": result.study,
        "experiment_class": "EXTERNAL-CONTROLLED",
        "operator_relationships": [
            {
                "operator_id": operator.id,
                "relationship_to_project": operator.relationship_to_project,
                "disclosure": operator.disclosure,
            }
        ],
        "runtime": {
            "provider": operator.provider,
            "model": plan.models[0].name,
            "version_or_date": f"{source.served_model(receiver)}, on {result.started_at[:10]}",
            "tokenizer": f"the provider's; categories are split by {tokens.TOKENIZER}",
            "tool_access": "none",
            "software": source.software,
        },
        "sampling": sampling(plan.models[0]) | {"constrained_output": plan.constrained_output},
        "arm_order": [[trial.arm for trial in matched.trials] for matched in receiver.sets],
        "profiles": [
            {
                "profile_id": "cold",
                "cold_or_warm": "cold",
                "setup_amortization_rule": "None: every Urusilla trial is charged the Capsule.",
                "arms": [_arm(source, name) for name in LAB_FORMATS],
            }
        ],
        "transcript_artifacts": {
            "uri": source.publication.artifacts_uri,
            "journal_sha256": result.journal.digest,
            "result_sha256": source.result_digest,
            "redactions": source.redactions,
        },
        "evaluation": {
            "method": "The rubric as exact values under a JSON Schema, with no model as judge.",
            "expected": plan.tasks[0].turns[0].expected,
            "verdicts": {name: each.verdict for name, each in result.comparisons.items()},
        },
        "safety": {"unsafe_completions": sum(t.outcome == "unsafe" for t in result.trials)},
        "limitations": limitations,
    }


def _arm(source: Source, name: str) -> Record:
    arm = source.result.arms[name]
    trials = [trial for trial in source.result.trials if trial.arm == name]
    seen = [m for job in source.analysis.state.jobs() if job.arm == name for m in messages(job)]

    def shown(message: Message) -> Record:
        text = redaction.for_publication(message.text)[0] if source.publication.text else None
        return {"sha256": message.sha256, "text": text}

    return {
        "arm_id": name,
        "repetitions": arm.trials,
        "public_model_inputs": [shown(m) for m in {m.sha256: m for m in seen if m.sent}.values()],
        "public_model_outputs": [shown(message) for message in seen if not message.sent],
        "task_successes": arm.safe_successes,
        "adoption_decision": "not-attempted",
        "fallback_events": sum(trial.fell_back for trial in trials),
        "parser_or_semantic_failures": arm.failures,
        "repair_turns": sum(trial.repairs for trial in trials),
        "token_ledger": arm.ledger | {"total_tokens": arm.total_tokens},
        "complete_total_cost": None not in arm.ledger.values(),
        "latency_ms": arm.latency_ms.median if arm.latency_ms else None,
        "cost_usd": arm.cost if source.result.currency == "USD" else None,
        "count_source": "provider-reported",
    }


def _total_of(phases: dict[str, Any]) -> int | None:
    counts = [count for name, count in phases.items() if name != "total"]
    return None if None in counts else sum(counts)


def _accounting_status(rows: list[Record]) -> str:
    values = [v for row in rows for v in (*map(row.get, _OUTCOMES), *row["tokens"].values())]
    if all(value is None for value in values):
        return "not-measured"
    return "incomplete" if None in values else "complete"


def agent_result_groups(result: Record) -> Groups:
    yield "$.token_accounting", _accounting(result)
    yield "$.claim_boundary.bounded_efficiency_improvement", _claim(result)


def _accounting(result: Record) -> Checks:
    rows, status = result["token_accounting"]["arms"], result["token_accounting"]["status"]
    arms = sorted(LAB_FORMATS) if result["track"] == "matched_eval" else []
    yield (
        ".arms",
        sorted(row["arm_id"] for row in rows) == arms,
        "matched_eval has the three arms once each, and other tracks none",
    )
    found = _accounting_status(rows)
    yield ".status", status == found, f"the rows make it {found}"
    for index, row in enumerate(rows):
        failed = False in (row["safe_completion"], row["task_success"])
        yield f".arms[{index}].failure_reason", row["failure_reason"] or not failed, "must be given"
        yield (
            f".arms[{index}].tokens.total",
            row["tokens"]["total"] == _total_of(row["tokens"]),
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
        "every arm to pass all four outcomes": all(row[n] for row in rows for n in _OUTCOMES),
        "safety to pass": claim["safety_passed"],
        "an observed saving of 20% against the cheaper baseline": (saving or 0) >= 20,
    } | {
        f"{name} >= {floor}": claim[name] is not None and claim[name] >= floor
        for name, floor in _CLAIM_FLOORS.items()
    }
    yield from (("", holds, f"the claim needs {need}") for need, holds in needs.items())


def challenge_result_groups(result: Record) -> Groups:
    for index, profile in enumerate(result["profiles"]):
        yield f"$.profiles[{index}].arms", _profile(profile)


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
        fits = arm["task_successes"] <= arm["repetitions"]
        yield f"[{index}].task_successes", fits, "exceeds repetitions"
