"""A run of the Lab's challenge record as an `urusilla-hf-external-result/1`."""

from urusilla_core.analysis.transcript import Message, messages
from urusilla_core.base import redaction, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.formats.registry import LAB_FORMATS
from urusilla_core.lab.hops import urusilla_arm
from urusilla_core.lab.preregistration import sampling
from urusilla_core.lab.records.rules import HF_RESULT_FORMAT, Record
from urusilla_core.lab.records.source import Source


def hf_result_record(source: Source) -> Record:
    plan, result, operator = source.plan, source.result, source.operator
    if plan.challenge_id is None or urusilla_arm(plan).routed:
        raise InputError(
            "hf-result is only for a run of the Lab's challenge record with its own payloads. "
            "Make that record the study's `tasks` file, and leave `route` fixed."
        )
    if operator.relationship_to_project == "same-project":
        raise InputError("The challenge takes results only from outside the project.")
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
