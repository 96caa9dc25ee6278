"""What the board is given: a Discussion's title, body and record, and its ten criteria.

None of them ever says that a result is verified.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from urusilla_core.analysis.result import Count
from urusilla_core.analysis.staging import Analysed
from urusilla_core.base import canonical, downloads, files, tokens
from urusilla_core.lab.hops import UTILITY_METRIC
from urusilla_core.lab.preregistration import code, sampling
from urusilla_core.lab.records import SUBMISSION_FORMAT, Record
from urusilla_core.lab.records.source import Publication, Source, failures, outcome_label
from urusilla_core.reporting.text import number
from urusilla_core.reporting.views.findings import decision, explanations
from urusilla_core.study.settings.tables import Operator

_STAGES = ("reach", "understand", "adopt", "use", "retransmit", "semantic_fidelity")
_HOP_STEPS = ("reached", "gate", "choice", "decision")
_HOP_OUTCOMES = ("used", "fidelity", "retransmitted", "revoked")
_LIMITS = (
    "These tasks, these models and this operator only. It is no evidence of independent or "
    "organic adoption, and makes no state-of-the-art, security or energy claim. Totals are the "
    "provider's; categories are a split. The Capsule is unsigned, and so is the journal."
)


def submission(source: Source) -> Record:
    result = source.result
    labels = (source.experiment_class, "SUBMITTED", outcome_label(result), "TASK-EQUIVALENT")
    record: Record = msgspec.to_builtins(_record(source))
    return {
        "format": SUBMISSION_FORMAT,
        "title": f"{' '.join(f'[{label}]' for label in labels)} {result.study}",
        "body": _body(source, record),
        "record": record,
    }


def as_markdown(document: Record) -> str:
    record = files.pretty_json(document["record"]).decode().replace("`", "\\u0060")
    return (
        f"# {document['title']}\n\n{document['body']}\n## Submission record\n\n"
        f"```json\n{record}```\n\n<!-- {SUBMISSION_FORMAT} -->\n"
    )


def _record(source: Source) -> Record:
    plan, result, operator, lab = source.plan, source.result, source.operator, source.plan.lab
    public, hops, trials = source.publication, result.hops, result.trials
    agents = [hop.id for hop in hops] or ["receiver"]
    basis = result.approval_basis if lab and lab.allow_adoption else "none"
    consent = "has" if lab and lab.consent_to_publish else "has not"
    settled = (attempt.settled for attempt in source.analysis.run.journal.attempts.values())
    unanswered = Counter(each.outcome for each in settled if each and each.outcome != "reply")

    def by_arm(what: str, counts: dict[str, int]) -> list[str]:
        return [f"{arm}: {count} {what}" for arm, count in counts.items() if count]

    return {
        "experiment_id": result.study,
        "experiment_class": source.experiment_class,
        "preregistration_uri": public.preregistration_uri,
        "release_tag": downloads.RELEASE_TAG,
        "capsule_uri": downloads.CAPSULE.url,
        "capsule_sha256": downloads.CAPSULE.sha256,
        "capsule_signature_status": "unsigned",
        "implementation_revisions": source.software,
        "operators": [
            {
                "id": operator.id,
                "relationship_to_project": operator.relationship_to_project,
                "disclosure": operator.disclosure,
            }
        ],
        "agents": [
            {"agent_id": agent, "operator_id": operator.id, "runtime": adapter, "tools": "none"}
            for agent, adapter in zip(agents, result.adapters, strict=False)
        ],
        "models_and_tokenizers": [
            {
                "agent_id": agent,
                "provider": operator.provider,
                "model": model.name,
                "served_as": source.served_model(receiver),
                "sampling": sampling(model),
                "tokenizer": f"the provider's; split by {tokens.TOKENIZER}",
            }
            for agent, model, receiver in zip(agents, plan.models, source.receivers, strict=False)
        ],
        "task_set_uri_or_digest": canonical.digest(source.analysis.run.stored.document()["tasks"]),
        "contract": "TASK-EQUIVALENT",
        "arms": list(result.arms),
        "hop_records": [
            {"hop_id": hop.id, "parent_hop_id": hop.parent}
            | {name: getattr(hop, name) for name in (*_HOP_STEPS, *_HOP_OUTCOMES)}
            for hop in hops
        ],
        **{f"{stage}_count": result.funnel.get(stage, Count(0, 0)) for stage in _STAGES},
        "task_success_by_arm": {
            n: Count(a.safe_successes, a.trials) for n, a in result.arms.items()
        },
        "total_task_token_ledger_uri": public.artifacts_uri or source.result_digest,
        "fallbacks": [
            f"hop {h.id}: {h.reason}" for h in hops if (h.decision or "").startswith("fallback")
        ]
        + by_arm("trial(s)", {"urusilla": sum(trial.fell_back for trial in trials)}),
        "repairs": by_arm(
            "repair(s)", {a: sum(t.repairs for t in trials if t.arm == a) for a in result.arms}
        ),
        "failures": [
            f"{name}: {failures(arm)}" for name, arm in result.arms.items() if arm.failures
        ]
        + [f"{count} request(s): {outcome}" for outcome, count in sorted(unanswered.items())]
        + [
            f"hop {h.id}: {len(h.gate.failures)} gate failure(s)"
            for h in hops
            if h.gate and h.gate.failures
        ]
        + [f"hop {hop.id}: {hop.reason}" for hop in hops if hop.decision in (None, "decline")]
        + [f"hop {h.id}: {h.retransmission_note}" for h in hops if h.retransmitted is False],
        "public_transcript_uri": public.artifacts_uri if public.text else None,
        "redactions": source.redactions,
        "agent_assistance_disclosure": operator.agent_assistance,
        "independence_statement": "One operator controlled every agent through one harness. This "
        "is neither independent cross-play nor organic spread.",
        "publication_consent_statement": f"The operator {consent} recorded consent to publish.",
        "authorization_basis_by_hop": {hop.id: basis for hop in hops},
        "mutual_utility_gate_by_hop": {
            hop.id: {
                "metric": UTILITY_METRIC,
                "threshold": lab.utility_threshold,
                "estimated": hop.utility,
                "passed": hop.utility >= lab.utility_threshold,
            }
            for hop in hops
            if lab
        },
    }


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _preregistration(source: Source) -> str:
    if (lab := source.plan.lab) is None:
        return "This study was not preregistered."
    return _bullets(
        [
            f"Posted at: {source.publication.preregistration_uri or 'no address given'}",
            f"Hypothesis: {code(lab.hypothesis)}",
            f"Stop rule: {code(lab.stop_rule)}",
            f"Task licence: {code(lab.task_licence)}",
        ]
    )


def _disclosure(source: Source, record: Record) -> str:
    operator, result, capsule = source.operator, source.result, downloads.CAPSULE
    return _bullets(
        [
            f"Operator `{operator.id}`, whose relationship to the project is "
            f"{operator.relationship_to_project}: {code(operator.disclosure)}",
            record["independence_statement"],
            f"Models: {', '.join(map(code, dict.fromkeys(result.models)))}",
            f"Software: {', '.join(source.software)}",
            f"Urusilla {downloads.RELEASE_TAG}; Capsule {capsule.url}, "
            f"`{capsule.sha256}`, unsigned",
            f"Tasks: {result.tasks}, `{record['task_set_uri_or_digest']}`",
            f"Artifacts: {source.publication.artifacts_uri or 'not published'}",
            source.references,
            f"Redactions: {'; '.join(source.redactions) or 'none were needed'}",
        ]
    )


def _body(source: Source, record: Record) -> str:
    result = source.result
    arms = result.arms.values()
    ledger = [
        ["**Tokens per safe task**", *map(explanations.per_safe_task, arms)],
        ["Safe successes", *(f"{arm.safe_successes}/{arm.trials}" for arm in arms)],
        ["Total tokens", *(number(arm.total_tokens) for arm in arms)],
        *(
            [name, *(number(arm.ledger[name]) for arm in arms)]
            for name in result.arms["raw"].ledger
        ),
    ]
    findings = [
        explanations.finding(c) for c in result.comparisons.values() if c.candidate == "urusilla"
    ]
    funnel = ", ".join(f"{stage} {c.passed}/{c.of}" for stage, c in result.funnel.items())
    hops = [
        f"{hop.parent} → {hop.id} ({hop.adapter}): "
        + "; ".join([hop.reason, *(hop.gate.failures if hop.gate else ())])
        for hop in result.hops
    ]
    events = [
        f"{name.capitalize()}: {'; '.join(record[name]) or 'none'}"
        for name in ("failures", "fallbacks", "repairs")
    ]
    judged = criteria(source.analysis, source.operator, source.publication)
    sections = {
        "Result": _bullets([decision.headline(result), *findings, *map(code, result.flags)]),
        "Ledger": _table(["", *result.arms], ledger),
        "Preregistration": _preregistration(source),
        "Hops": _bullets([*hops, f"Funnel: {funnel}"])
        if hops
        else "A plain matched study: no gate was attempted, and nothing was adopted.",
        "Failures, fallbacks and repairs": _bullets(events),
        "Disclosure": _disclosure(source, record),
        "Board criteria": _table(["Criterion", "Status"], [[c.name, c.status] for c in judged]),
        "Limits": _LIMITS,
    }
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items())


class Criterion(NamedTuple):
    name: str
    status: Literal["met", "missing", "reviewer"]
    detail: str


def _judge(
    name: str, needs: Mapping[str, object], met: str, *, reviewer: bool = False
) -> Criterion:
    """`needs` maps what to do to whether it is done."""
    if to_do := [remedy for remedy, done in needs.items() if not done]:
        return Criterion(name, "missing", " ".join(to_do))
    return Criterion(name, "reviewer" if reviewer else "met", met)


def criteria(analysis: Analysed, operator: Operator | None, public: Publication) -> list[Criterion]:
    """`analysis` must have been replayed, which is what shows that its arms are the plan's."""
    plan, result = analysis.run.plan, analysis.result
    finished = {"Finish the run.": result.complete}
    chained = finished | {"Run a study with [[hops]]; see `init --lab`.": bool(plan.hops)}
    gates_sat = all(hop.gate and hop.gate.reconstruction.of for hop in result.hops)
    compared = not result.complete or any(each.tasks for each in result.comparisons.values())
    return [
        _judge(
            "Preregistration predates the run",
            {
                "Start from `init --lab`, and post preregistration.md before running.": plan.lab,
                "Give the post's address with --preregistration-uri.": public.preregistration_uri,
            },
            f"The post must name this plan, and predate {result.started_at}.",
            reviewer=True,
        ),
        _judge(
            "Versions, prompts, models and relationships are pinned",
            {
                'Run with teaching = "capsule".': result.capsule,
                "Declare `provider` and `relationship_to_project` under [operator].": operator
                and operator.provider != "undeclared"
                and operator.relationship_to_project != "unknown",
                "Use a provider that names the model it serves.": result.served_models,
            },
            "The plan and the journal's first entry pin them."
            + ("" if plan.operator else " The operator's declarations are not in the plan."),
            reviewer=not plan.operator,
        ),
        _judge(
            "Gates are complete",
            chained | {"A receiver did not get to sit every gate. Say so in the post.": gates_sat},
            "Every receiver sat them, and failures are listed.",
        ),
        _judge(
            "Arms are matched",
            finished | {"No task ran in every arm; run a new revision.": compared},
            "Every request replays from the plan, under one budget and one scorer."
            + (" The report has flags to weigh." if result.flags else ""),
            reviewer=bool(result.flags),
        ),
        _judge("The funnel has denominators", chained, "All six stages are counted."),
        _judge(
            "The ledger charges everything", finished, "Every call is charged, or marked unknown."
        ),
        _judge(
            "Transcripts are public and hold nothing private",
            {
                "Preregister `consent_to_publish`.": not plan.lab or plan.lab.consent_to_publish,
                "Convert with --public-text.": public.text,
                "Publish the files, and name them with --artifacts-uri.": public.artifacts_uri,
            },
            "Credentials are masked; only a reader can judge personal data.",
            reviewer=True,
        ),
        Criterion(
            "A named reviewer reproduces it", "reviewer", "They can run `urusilla-lab verify`."
        ),
        _judge(
            "Independence is classified conservatively",
            {"Add [operator] with an `id`.": operator},
            "The run is labelled as one operator's; the declared relationship is theirs to defend.",
            reviewer=True,
        ),
        Criterion(
            "Limits are stated", "reviewer", "The body states them; check what is added to it."
        ),
    ]
