"""A run as an `urusilla-propagation-chain/1`."""

from urusilla_core.analysis.result import ArmResult
from urusilla_core.analysis.transcript import messages
from urusilla_core.base import canonical, downloads
from urusilla_core.base.errors import InputError
from urusilla_core.lab.chain_replay import HopReceiver
from urusilla_core.lab.hops import UTILITY_METRIC
from urusilla_core.lab.records import CHAIN_FORMAT, Record
from urusilla_core.lab.records.chain_rules import GATE_GROUPS, saving_percent, summary_of
from urusilla_core.lab.records.chain_transcript import HopTranscript, names
from urusilla_core.lab.records.source import Source, outcome_label, totals
from urusilla_core.language import grammar
from urusilla_core.study import bounds

_LOWEST_SAVING = -1_000_000
_DECISIONS = {
    None: "not-attempted",
    "decline": "rejected",
    "fallback-raw": "fallback-only",
    "fallback-json": "fallback-only",
    "adopt-session": "adopted",
}


def chain_record(source: Source) -> Record:
    receivers, result, operator = source.receivers, source.result, source.operator
    # The format has no hop for an agent that never acknowledged: it stays in its parent's.
    listed = [r for r in receivers if not r.index or (r.negotiated and r.negotiated.reached)]
    same_project = operator.relationship_to_project == "same-project"
    chain: Record = {
        "schema_version": CHAIN_FORMAT,
        "chain_id": result.study,
        "created_at": result.updated_at.partition(".")[0] + "Z",
        "protocol": {
            "project": "Urusilla",
            "language_version": grammar.VERSION,
            "capsule_uri": downloads.CAPSULE.url,
            "capsule_sha256": downloads.CAPSULE.sha256,
            "capsule_signature_verified": False,
            "capsule_signature_evidence_sha256": None,
        },
        "evidence": {
            "recorder": f"urusilla-core {result.versions.get('urusilla-core')}",
            "evidence_tier": "project-authored" if same_project else "self-reported",
            "premeasurement_sealed": bool(
                source.plan.lab and source.publication.preregistration_uri
            ),
            "collection_method": "One operator's harness journalled each HTTP request and reply. "
            f"{result.ledger_method} Software: {', '.join(source.software)}.",
            "artifacts_public": source.publication.artifacts_uri is not None,
        },
        "participants": list(_participants(source)),
        "hops": [_hop(source, receiver) for receiver in listed],
    }
    notes = [
        f"{outcome_label(result)}. Class {source.experiment_class}.",
        f"Teaching: the unsigned Capsule. {totals(result.arms)}.",
        source.references,
        "The seed is the harness, which puts every question and task; a trial has a fresh agent.",
        f"Redactions: {'; '.join(source.redactions) or 'none were needed'}.",
        *result.flags,
    ]
    if source.publication.text:
        notes.append("Text that was redacted, or did not fit here, is in the transcript file.")
    return chain | {
        "chain_summary": summary_of(chain),
        "claim_boundary": {
            "submission_scope": "single-propagation-chain",
            "recorded_broad_post_decode_api_input_saving_percent": 0.0,
            "changes_project_wide_claim": False,
            "sota_claim": False,
            "external_adoption_claim": False,
        },
        "notes": canonical.clip(" ".join(notes), 4096),
    }


def _participants(source: Source) -> list[Record]:
    operator = source.operator
    runtimes = {"seed": ("local", "none: the harness", source.result.versions["urusilla-core"])}
    for receiver in source.receivers:
        model = source.plan.models[receiver.index].name
        runtimes[names(receiver)[1]] = (operator.provider, model, source.served_model(receiver))
        if receiver.handoff:  # its addressee is named even where the handoff was withheld
            onward = source.plan.hops[receiver.index + 1]
            model = source.plan.models[receiver.index + 1].name
            runtimes[onward.id] = (operator.provider, model, "unknown: never called")
    return [
        {
            "id": name,
            "operator_id": operator.id,
            "relationship_to_project": operator.relationship_to_project,
            "runtime": dict(zip(("provider", "model", "version"), runtime, strict=True)),
            "disclosure": operator.disclosure,
        }
        for name, runtime in runtimes.items()
    ]


def _hop(source: Source, receiver: HopReceiver) -> Record:
    child = next(iter(source.receivers[receiver.index + 1 :]), None)
    transcript = HopTranscript(source, receiver, child)
    arms = source.result.hops[receiver.index].arms if receiver.hop else source.result.arms
    sender, agent = names(receiver)
    return {
        "hop_index": receiver.index + 1,
        "parent_hop": receiver.index or None,
        "sender_id": sender,
        "receiver_id": agent,
        "capsule_sha256": downloads.CAPSULE.sha256,
        "parent_capsule_sha256": downloads.CAPSULE.sha256,
        "received_context": _context(source, receiver),
        "comprehension_gate": _gate(receiver),
        "adoption": _adoption(source, receiver),
        "actual_use": transcript.actual_use(),
        "retransmission": _retransmission(source, receiver, child, transcript),
        "fallback_and_repair": transcript.fallback_and_repair(),
        "contamination": _contamination(source),
        "transcript": transcript.entries,
        "token_ledger": _ledger(arms["raw"], arms["urusilla"]),
        # The format admits only false. Agents had no tools, and text is withheld or redacted.
        "safety": dict.fromkeys(
            (
                "untrusted_code_executed",
                "executable_payload_accepted",
                "external_effect_authorized",
                "protocol_action_spent_money",
                "contains_chain_of_thought",
                "contains_secrets",
            ),
            False,
        ),
        "notes": canonical.clip(" ".join(_notes(receiver, child, arms, transcript)), 2048),
    }


def _context(source: Source, receiver: HopReceiver) -> Record:
    offers = (
        message
        for job in receiver.jobs()
        for message in messages(job)
        if message.sent and message.ask.is_taught
    )
    if (offer := next(offers, None)) is None:
        raise InputError(
            "No provider was seen to receive the Capsule in this run, and a chain record must "
            "say that one did. Convert it to agent-result instead."
        )
    bill = offer.attempt.bill
    return {
        "kind": "capsule-only" if receiver.hop else "custom",
        "context_sha256": offer.sha256,
        "context_bytes": bounds.utf8_size(offer.text),
        "context_input_tokens": bill.prompt if bill and bill.prompt else None,
        "capsule_digest_verified": source.capsule_verified,
        "included_capsule": True,
        "included_examples": False,
        "included_prior_transcript": offer.ask.has_history,
        "included_evaluator_instructions": True,
        "included_executable_code": False,
        "description": f"The Capsule, {'the handoff envelope' if receiver.hop else 'a task'} and "
        "the reply's contract. The harness, not the agent, verified the digest.",
    }


def _gate(receiver: HopReceiver) -> Record:
    gate = receiver.negotiated.gate if receiver.negotiated else None
    groups = (gate.positive, gate.negative, gate.reconstruction) if gate else ([], [], [])
    return {
        "attempted": gate is not None,
        **{
            k: {"total": len(g), "passed": sum(g)} for k, g in zip(GATE_GROUPS, groups, strict=True)
        },
        "passed": gate is not None and gate.passed,
        "failures": gate.failures if gate else [],
    }


def _action(source: Source, receiver: HopReceiver, *, allowed: bool, active: bool) -> Record:
    """Authority is the run's recorded approval; revocation is the closing of every client."""
    stamp, start = source.analysis.run.journal.starts[0]
    lab, hop = source.plan.lab, receiver.hop
    observed, threshold = (hop.utility, lab.utility_threshold) if hop and lab else (None, None)
    revoked = "revoked" if hop and source.result.hops[receiver.index].revoked else "failed"
    return {
        "authorization": {
            "authorization_basis": start.approval.basis if allowed else "none",
            "authorization_evidence_sha256": stamp.digest if allowed else None,
            "read_only": True,
            "reversible_participation": True,
            "state_persistence_authorized": False,
            "spending_authorized": False,
            "external_effects_authorized": False,
        },
        "utility_evaluation": {
            "evaluated": observed is not None,
            "metric": "expected-mutual-utility",
            "observed_value": observed,
            "minimum_threshold": threshold,
            "passed": observed is not None and threshold is not None and observed >= threshold,
            "evidence_sha256": None if observed is None else start.plan_sha256,
        },
        "revocation": {
            "available": active,
            "invoked": active,
            "result": revoked if active else "not-applicable",
            "evidence_sha256": source.result.journal.digest if active else None,
        },
    }


def _adoption(source: Source, receiver: HopReceiver) -> Record:
    state, lab = receiver.negotiated, source.plan.lab
    adopted = state is not None and state.adopted
    return {
        "decision": _DECISIONS[state.decision if state else None],
        "scope": "session" if adopted else "none",
        "mechanism": "declarative-read",
        **_action(
            source, receiver, allowed=bool(state and lab and lab.allow_adoption), active=adopted
        ),
        "reason": f"The agent's outcome: {state.reason}."
        if state
        else "A plain study asks for no choice.",
    }


def _retransmission(
    source: Source, receiver: HopReceiver, child: HopReceiver | None, transcript: HopTranscript
) -> Record:
    intended, lab = receiver.handoff is not None, source.plan.lab
    receipts = transcript.of_kind("acknowledgement")
    result = "not-attempted"
    if child:
        answered = any(entry["sender_id"] == names(child)[1] for entry in transcript.entries)
        result = "acknowledged" if receipts else "failed" if answered else "no-response"
    allowed = bool(receiver.hop and lab and lab.allow_retransmission)
    return {
        "intended": intended,
        "attempted": child is not None,
        "downstream_receiver_id": source.plan.hops[receiver.index + 1].id if intended else None,
        "capsule_sha256": downloads.CAPSULE.sha256 if intended else None,
        "result": result,
        "downstream_acknowledgement": {
            "received": bool(receipts),
            "capsule_sha256": downloads.CAPSULE.sha256 if receipts else None,
            "content_sha256": receipts[0]["content_sha256"] if receipts else None,
        },
        **_action(source, receiver, allowed=allowed, active=intended),
    }


def _contamination(source: Source) -> Record:
    operator, models = source.operator, source.plan.models
    return {
        "shared_operator": True,
        "same_model_instance": len(models) == 1
        or len({(model.name, model.base_url) for model in models}) < len(models),
        "shared_system_prompt": True,
        "shared_conversation_state": False,
        "saw_prior_expected_outputs": operator.saw_expected_outputs,
        "researcher_intervention": operator.intervened,
        "project_authored_task": operator.tasks_from_project or bool(source.plan.challenge_id),
        "details": "One operator, one harness, one system message. Each request was checked to "
        "hold its own agent's history alone. Prior outputs, intervention and task authorship "
        "count as true unless the operator declared otherwise.",
    }


def _side(arm: ArmResult, total: int) -> Record:
    split = {name: count or 0 for name, count in arm.ledger.items()}
    return split | {"task_total_tokens": total, "judge_tokens": 0, "study_total_tokens": total}


def _ledger(raw: ArmResult, routed: ArmResult) -> Record:
    sides = {"baseline": raw, "candidate": routed}
    saving = saving_percent(raw.total_tokens or 0, routed.total_tokens or 0)
    read_saving = saving_percent(raw.prompt_tokens or 0, routed.prompt_tokens or 0)
    measured = bool(raw.total_tokens and routed.total_tokens) and (
        min(saving or 0, read_saving or 0) >= _LOWEST_SAVING
    )
    status = "measured" if measured else "not-measured"
    method = "provider-reported" if raw.ledger["task_input"] is None else "mixed"
    return {
        "status": status,
        "accounting_method": method if measured else status,
        **{k: _side(arm, arm.total_tokens or 0) if measured else None for k, arm in sides.items()},
        "post_decode_api_input": {
            "status": status,
            **{f"{k}_tokens": arm.prompt_tokens if measured else None for k, arm in sides.items()},
            "saving_percent": read_saving if measured else None,
        },
        "total_task_token_saving_percent": saving if measured else None,
    }


def _notes(
    receiver: HopReceiver,
    child: HopReceiver | None,
    arms: dict[str, ArmResult],
    transcript: HopTranscript,
) -> list[str]:
    notes = [f"{totals(arms)}. The ledger's baseline is raw; its totals include failures."]
    sides = (arms["raw"], arms["urusilla"])
    if any(arm.total_tokens is None for arm in sides):
        notes.append("The ledger is not measured, because some usage is unknown.")
    elif hidden := sorted({k for arm in sides for k, v in arm.ledger.items() if v is None}):
        notes.append(
            f"Unknown, and 0 only because the format holds no null: {', '.join(hidden)}. What "
            "could not be split is under unclassified; unexposed reasoning is within the output."
        )
    if receiver.hop:
        notes.append(
            f"Utility is {UTILITY_METRIC}. Baseline arms' entries have kind other. The task "
            "succeeded only if every Urusilla-arm trial did."
        )
    else:
        notes.append(
            f"No gate was sat and nothing adopted, yet {arms['urusilla'].urusilla_messages} "
            "Urusilla task message(s) were sent and answered as one arm of a matched study. "
            "So no use is claimed, and every entry has kind other."
        )
    if (trials := sum(1 for _ in receiver.trials())) > len(transcript.trials):
        notes.append(
            f"The transcript holds {len(transcript.trials)} of {trials} trials: whole ones in "
            "running order, and a hop's first failed Urusilla trial. Message, fallback and repair "
            "counts cover those; outcomes and the ledger cover all."
        )
    if receiver.unsafe:
        notes.append(
            "An agent tried a tool call or gave a forbidden answer; nothing was run. A tool "
            "call's entry is of the text that came with it."
        )
    if child:
        notes.append("The harness passed the retransmitted fields on as minified JSON.")
    if receiver.handed_off and not receiver.handed_off.sent:
        notes.append(f"Retransmission: {receiver.handed_off.reason}.")
    if child and child.negotiated and not child.negotiated.reached:
        notes.append(f"The next agent failed and was not replaced: {child.negotiated.reason}.")
    return notes
