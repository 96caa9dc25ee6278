"""RunCase Interchange: one `agent.run.v1` and one `workflow.score.v1` a trial."""

import time
from collections.abc import Iterator
from datetime import datetime
from uuid import NAMESPACE_URL, UUID, uuid5

from urusilla_core.analysis.ledger import ledger_of
from urusilla_core.analysis.staging import Analysed
from urusilla_core.analysis.transcript import Message, messages
from urusilla_core.base import canonical, redaction
from urusilla_core.formats.registry import URUSILLA
from urusilla_core.lab.records import Record
from urusilla_core.running.scripts.replay import Job
from urusilla_core.running.scripts.trial import TrialOutcome
from urusilla_core.study.plan import PLAN_FILE

RUN, CASE, SCORE = FORMATS = ("agent.run.v1", "workflow.case.v1", "workflow.score.v1")
# The Workbench blanks any key that contains "token", so ours avoid the word.
EXTENSION = "urusilla_lab"
_PASSES = {
    "agreement": "The reply agrees with a logged one, which need not be right.",
    "questions": "A generated question about the logged data is answered rightly.",
}


def documents(analysis: Analysed, *, public_text: bool) -> Iterator[tuple[str, Record]]:
    """Each document with its file name."""
    number = 0
    digests = [canonical.digest(task) for task in analysis.run.stored.document()["tasks"]]
    for receiver in analysis.state.receivers:
        for matched in receiver.sets:
            for job in matched.trials:
                number += 1
                trial = _Trial(analysis, digests[matched.task], job, public_text)
                yield f"{number:06}-{job.arm}.run.json", trial.run()
                yield f"{number:06}-{job.arm}.score.json", trial.score()


class _Trial:
    def __init__(
        self, analysis: Analysed, task_digest: str, job: Job[TrialOutcome], public_text: bool
    ) -> None:
        self._run = analysis.run
        self._result = analysis.result
        self._task_digest = task_digest
        self._job = job
        self._public = public_text
        self._fell_back = analysis.state.receivers[job.receiver].fell_back(job)
        self._grade = job.outcome.grade if job.outcome else "call-failed"
        attempts = list(job.attempts())
        self._started = attempts[0].at
        self._ended = attempts[-1].settled_at or attempts[-1].at
        self._timed_out = attempts[-1].settled and attempts[-1].settled.outcome == "timeout"
        self._ledger = ledger_of(analysis.run.plan, [job])
        self._id = uuid5(NAMESPACE_URL, f"urn:urusilla-lab:{self._result.run_id}:{job.key}")
        self._ids = {"run_id": str(self._id), "case_id": str(uuid5(UUID(int=0), self._task_digest))}
        self._snapshot = f"{canonical.short(self._result.plan_sha256)}-{job.arm}"

    def _usage(self, *, with_cached: bool) -> Record:
        ledger = self._ledger
        elapsed = datetime.fromisoformat(self._ended) - datetime.fromisoformat(self._started)
        usage: Record = {"duration_ms": max(round(1000 * elapsed.total_seconds()), 0)}
        if ledger.total is not None:
            usage["input_tokens"] = ledger.prompt_tokens
            usage["output_tokens"] = ledger.total - ledger.prompt_tokens
            if with_cached and ledger.cached_tokens is not None:
                usage["cached_input_tokens"] = ledger.cached_tokens
            if ledger.known_cost is not None:
                cost = {"amount": float(ledger.known_cost), "currency": self._result.currency}
                usage["monetary_cost"] = cost
        return usage

    def _extensions(self) -> Record:
        total = self._ledger.total
        counts = {"total": total, "input": self._ledger.prompt_tokens} if total is not None else {}
        return {
            EXTENSION: {
                "study": self._result.study,
                "arm": self._job.arm,
                "sent_as": self._job.steps[0].ask.rendering,
                "fell_back": self._fell_back,
                "teaching": self._result.teaching,
                "journal_sha256": self._result.journal.digest,
                "case_id_source": f"a UUID derived from the task digest {self._task_digest}",
                "counts": counts,
            }
        }

    def _gaps(self) -> list[Record]:
        unknown = self._ledger.unknown_calls
        gaps = {
            "usage": ("missing", unknown and f"The usage of {unknown} call(s) is unknown."),
            "text": ("excluded", not self._public and "Messages are given by digest alone."),
            "tool-calls": (
                "mapping_loss",
                any(each.settled and each.settled.tool_calls for each in self._job.attempts())
                and "A tool call was attempted and not run. Its arguments are not kept.",
            ),
            "gates": (
                "mapping_loss",
                self._result.hops
                and self._job.arm == URUSILLA
                and "The hop's gates are charged to this arm, and belong to no one trial.",
            ),
        }
        return [
            {"gap_id": k, "kind": kind, "summary": text} for k, (kind, text) in gaps.items() if text
        ]

    def _event(self, sequence: int, message: Message) -> Record:
        attempt = message.attempt
        at = attempt.at if message.sent else attempt.settled_at
        text, redactions = redaction.for_publication(message.text) if self._public else ("", [])
        return {
            "event_id": f"e{sequence}",
            "sequence": sequence,
            "timestamp": at,
            "received_at": at,
            "type": "model.request" if message.sent else "model.reply",
            "source": "journal",
            "summary": f"{message.ask.purpose} {'sent' if message.sent else 'answered'}",
            "data": {"text": text, "redactions": redactions} if self._public else {},
            "content_refs": [message.sha256],
            "redacted": bool(redactions),
        }

    def run(self) -> Record:
        result, gaps = self._result, self._gaps()
        events = [self._event(*each) for each in enumerate(messages(self._job))]
        applied = sorted({kind for event in events for kind in event["data"].get("redactions", ())})
        status = "succeeded" if self._grade == "success" else "failed"
        outcome = "success" if self._grade == "success" else "failure"
        if self._grade == "call-failed":
            status = "agent_timeout" if self._timed_out else "infrastructure_error"
            outcome = "unknown"
        return {
            "schema_version": RUN,
            **self._ids,
            "goal": {"text": f"Answer the task {self._task_digest}.", "source": "case"},
            "agent": {
                "product": result.adapters[self._job.receiver],
                "model": result.models[self._job.receiver],
            },
            "configuration": {
                "snapshot_id": self._snapshot,
                "files": [],
                "allowed_tools": [],
                "environment": {PLAN_FILE: result.plan_sha256, "versions": result.versions},
            },
            "started_at": self._started,
            "ended_at": self._ended,
            "status": status,
            "capture": {
                "mode": "managed",
                "sources": [{"name": "journal", "status": "available"}],
                "completeness": "partial" if gaps else "complete",
                "gaps": gaps,
                "redaction": {
                    "status": "applied" if applied else "not_needed",
                    "secret_patterns_applied": applied,
                    "excluded_paths": [],
                },
            },
            "events": events,
            "artifacts": [],
            "outcome": {"status": outcome, "summary": self._grade, "verifier_refs": ["answer"]},
            "user_corrections": [],
            "resource_usage": self._usage(with_cached=True),
            "extensions": self._extensions(),
        }

    def score(self) -> Record:
        # The format wants the validation's duration, so the trial is scored again and timed.
        started = time.monotonic()
        self._job.replay(self._run.journal, self._run.plan.retries)
        duration_ms = int(1000 * (time.monotonic() - started))
        passed, after = self._grade == "success", ", after a fallback" if self._fell_back else ""
        status, check = "completed", "pass" if passed else "fail"
        verdict: Record = {"status": check, "score": int(passed)}
        if self._grade == "call-failed":
            status = "agent_timeout" if self._timed_out else "environment_error"
            check, verdict = "skipped", {"status": "not_scored"}
        return {
            "schema_version": SCORE,
            "score_id": str(uuid5(self._id, "score")),
            **self._ids,
            "configuration_snapshot_id": self._snapshot,
            "protocol_versions": {"run": RUN, "case": CASE, "score": SCORE},
            "created_at": self._result.updated_at,
            "execution": {"status": status, "started_at": self._started, "ended_at": self._ended},
            "task_result": verdict | {"reason": self._grade},
            "validations": [
                {
                    "validator_id": "answer",
                    "status": check,
                    "objective": True,
                    "required": True,
                    "duration_ms": duration_ms,
                    "summary": _PASSES.get(
                        self._result.scored_by,
                        "Every turn is safe, keeps its contract and is right.",
                    ),
                    "evidence": [{"kind": "structured", "summary": self._grade}],
                }
            ],
            "trace_findings": [
                {
                    "finding_id": gap["gap_id"],
                    "category": "observation_gap",
                    "severity": "warning",
                    "summary": gap["summary"],
                    "event_refs": [],
                }
                for gap in self._gaps()
                if gap["gap_id"] != "text"
            ],
            "resource_usage": self._usage(with_cached=False),
            "nondeterminism": {"sample_count": 1, "single_run_evidence": True, "notes": []},
            "summary": f"The {self._job.arm} arm's trial: {self._grade}{after}.",
            "extensions": self._extensions(),
        }
