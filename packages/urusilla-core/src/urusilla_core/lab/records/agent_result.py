"""A run as an `urusilla-agent-result/1`. It never claims an efficiency improvement."""

from urusilla_core.analysis.arms import is_faithful, urusilla_messages
from urusilla_core.analysis.ledger import ledger_of
from urusilla_core.base import canonical, downloads
from urusilla_core.formats.registry import LAB_BASELINES, LAB_FORMATS
from urusilla_core.lab.records.result_rules import accounting_status, total_of
from urusilla_core.lab.records.rules import AGENT_RESULT_FORMAT, Record
from urusilla_core.lab.records.source import Source, failures, outcome_label, totals

_BASELINE_REVISION = "f612ea141e409693b27e93cefef0876eff9542ed"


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
        "token_accounting": {"status": accounting_status(rows), "arms": rows},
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
        "tokens": tokens | {"total": total_of(tokens)},
    }
