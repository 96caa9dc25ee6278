"""The messages of a job that were seen to pass between us and a provider."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from urusilla_core.analysis.staging import Analysed
from urusilla_core.base import canonical, redaction
from urusilla_core.running.journal.index import Attempt
from urusilla_core.running.scripts.asks import Ask
from urusilla_core.running.scripts.replay import Job

TRANSCRIPT_FORMAT = "urusilla-lab-transcript/1"


@dataclass(frozen=True)
class Message:
    step: int
    ask: Ask
    attempt: Attempt
    sent: bool  # by us; otherwise it is the agent's reply

    @property
    def text(self) -> str:
        reply = self.attempt.settled
        said = reply and (reply.text or reply.error)  # a reply's `error` is the model's refusal
        return self.ask.prompt.text if self.sent else said or ""

    @property
    def sha256(self) -> str:
        return canonical.sha256(self.text)

    @property
    def publishable(self) -> str | None:
        """The text, unless it needs redacting: it would then no longer match its digest."""
        return None if redaction.for_publication(self.text)[1] else self.text


def messages(job: Job[Any]) -> Iterator[Message]:
    """A request that drew no HTTP response is left out: nothing shows that it arrived."""
    for index, step in enumerate(job.steps):
        for attempt in step.attempts:
            if attempt.settled and attempt.settled.status:
                yield Message(index, step.ask, attempt, True)
                if attempt.settled.outcome == "reply":
                    yield Message(index, step.ask, attempt, False)


def public_transcript(analysis: Analysed) -> dict[str, Any]:
    """Every message as text, redacted. The teaching is named once, by its digest."""
    plan, listed = analysis.run.plan, []
    for job in analysis.state.jobs():
        for message in messages(job):
            taught = message.sent and message.ask.is_taught
            text, redactions = redaction.for_publication(
                message.ask.text_after_teaching if taught else message.text
            )
            listed.append(
                {
                    "job": redaction.mask_text(job.key)[0],
                    "direction": "sent" if message.sent else "received",
                    "sha256": message.sha256,
                    "after_teaching": taught,
                    "text": text,
                    "redactions": redactions,
                }
            )
    return {
        "format": TRANSCRIPT_FORMAT,
        "study": plan.id,
        "journal_sha256": analysis.result.journal.digest,
        "system": plan.system,
        "teaching_sha256": canonical.sha256(plan.urusilla_teaching),
        "messages": listed,
    }
