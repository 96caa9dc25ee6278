"""One hop's transcript, and what the chain format derives from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from urusilla_core.analysis.transcript import Message, messages
from urusilla_core.lab.chain_replay import HopReceiver
from urusilla_core.lab.records import Record
from urusilla_core.lab.records.chain_rules import task_traffic
from urusilla_core.lab.records.source import Source
from urusilla_core.running.scripts.replay import Job
from urusilla_core.running.scripts.trial import TrialOutcome
from urusilla_core.study import bounds

MAX_ENTRIES = 512
# Shared by all hops, to stay under the format's 50,000 keys and values and its 1 MiB.
_CHAIN_ENTRIES = 1400
_CHAIN_TEXT_BYTES = 120_000
_MAX_PUBLIC_CHARACTERS = 8192
_REPLIES = {"json": "json", "lines": "raw", "resolve": "urusilla"}
_MODES = {"raw": "concise-natural-language", "json": "structured-json", "urusilla": "urusilla"}
_PROTOCOL_KINDS = {
    "offer": ("capsule-offer", "context-receipt"),
    "gate": ("gate-challenge", "gate-response"),
}


@dataclass
class _Draft:
    message: Message
    sender: str
    receiver: str
    kind: str
    mode: str = "out-of-band"
    exactness: str = "not-applicable"
    task_result: str = "not-applicable"
    fallback: bool = False
    repair: bool = False


def names(receiver: HopReceiver) -> tuple[str, str]:
    return (receiver.hop.parent, receiver.hop.id) if receiver.hop else ("seed", "receiver")


class HopTranscript:
    def __init__(self, source: Source, receiver: HopReceiver, child: HopReceiver | None) -> None:
        self._source = source
        self._receiver = receiver
        self._agent = names(receiver)[1]
        self._text_room = _CHAIN_TEXT_BYTES // len(source.plan.models)
        opening = list(self._protocol(receiver.negotiation))
        closing = [*self._protocol(receiver.handoff), *self._onward(child)]
        room = min(MAX_ENTRIES, _CHAIN_ENTRIES // len(source.plan.models))
        self.routed = [t for t in receiver.trials() if receiver.hop and t.arm == "urusilla"]
        self.trials = self._select(room - len(opening) - len(closing))
        exchanges = [draft for trial in self.trials for draft in self._trial(trial)]
        drafts = [*opening, *exchanges, *closing]
        self.entries = [self._entry(number, draft) for number, draft in enumerate(drafts, 1)]

    def _select(self, room: int) -> list[Job[TrialOutcome]]:
        """Whole trials while they fit: the Urusilla arm's first failure, then running order."""
        trials = list(self._receiver.trials())
        failed = [t for t in self.routed if _failed(t) and any(not m.sent for m in messages(t))]
        chosen = set()
        for trial in [*(failed or self.routed)[:1], *trials]:
            size = 0 if trial.key in chosen else sum(1 for _ in messages(trial))
            if size > room:
                break
            room -= size
            chosen.add(trial.key)
        return [trial for trial in trials if trial.key in chosen]

    def _draft(self, message: Message, other: str, kind: str) -> _Draft:
        parties = (other, self._agent) if message.sent else (self._agent, other)
        return _Draft(message, *parties, kind)

    def _protocol(self, job: Job[Any] | None) -> Iterator[_Draft]:
        """The seed is our harness. It puts every question but the offer, which is the parent's."""
        if job is None:
            return
        for message in messages(job):
            purpose = message.ask.purpose
            kind = _PROTOCOL_KINDS.get(purpose, ("other", "other"))[not message.sent]
            other = names(self._receiver)[0] if purpose == "offer" else "seed"
            handoff = self._receiver.handed_off
            if purpose == "retransmission" and not message.sent and handoff and handoff.sent:
                kind, other = "retransmission", self._source.plan.hops[self._receiver.index + 1].id
            yield self._draft(message, other, kind)

    def _onward(self, child: HopReceiver | None) -> Iterator[_Draft]:
        if not (child and child.negotiation and child.negotiated):
            return
        reached, other = child.negotiated.reached, names(child)[1]
        for message in messages(child.negotiation):
            if message.step == 0 and not message.sent:
                yield _Draft(message, other, self._agent, "acknowledgement" if reached else "other")
            elif message.step == 0 and not reached:
                yield _Draft(message, self._agent, other, "capsule-offer")

    def _trial(self, trial: Job[TrialOutcome]) -> list[_Draft]:
        """Only a hop's Urusilla arm is the receiver's own task traffic; the rest is `other`."""
        plan, drafts = self._source.plan, []
        routed = self._receiver.hop is not None and trial.arm == "urusilla"
        state = self._receiver.negotiated
        falling_back = True
        for message in messages(trial):
            ask = message.ask
            draft = self._draft(message, "seed", "other")
            form = ask.rendering if message.sent else _REPLIES[plan.renderings[ask.rendering].reply]
            draft.mode = _MODES.get(form, "out-of-band")
            if message.sent:
                draft.exactness = "exact"  # replay has matched the request's digest to the plan
            elif trial.outcome and (score := trial.outcome.scores[message.step]):
                draft.exactness = "task-equivalent" if score.grade == "correct" else "mismatch"
            if not message.sent:
                draft.kind = "task-response" if routed else "other"
            elif message.attempt is trial.steps[message.step].attempts[-1]:
                draft.repair = ask.purpose == "repair"
                if routed:
                    draft.kind = "repair" if draft.repair else "task"
                whole_hop = routed and state and state.fallback
                if falling_back and (ask.purpose == "fallback" or whole_hop):
                    draft.fallback, falling_back = True, False
            drafts.append(draft)
        if replies := [each for each in drafts if not each.message.sent]:
            replies[-1].task_result = "failure" if _failed(trial) else "success"
        return drafts

    def _entry(self, sequence: int, draft: _Draft) -> Record:
        text = draft.message.publishable if self._source.publication.text else None
        if text is not None:
            size = bounds.utf8_size(text)
            text = text if len(text) <= _MAX_PUBLIC_CHARACTERS and size <= self._text_room else None
            self._text_room -= size if text else 0
        return {
            "sequence": sequence,
            "sender_id": draft.sender,
            "receiver_id": draft.receiver,
            "kind": draft.kind,
            "mode": draft.mode,
            "content_sha256": draft.message.sha256,
            "public_content": text,
            "exactness": draft.exactness,
            "task_result": draft.task_result,
            "fallback": draft.fallback,
            "repair": draft.repair,
        }

    def of_kind(self, *kinds: str) -> list[Record]:
        return [entry for entry in self.entries if entry["kind"] in kinds]

    def actual_use(self) -> Record:
        modes = [entry["mode"] for entry in self.of_kind("task", "task-response")]
        mode = modes[0] if modes else "none"
        if "urusilla" in modes and len(set(modes)) > 1:
            mode = "mixed"
        sent, received = task_traffic(self.entries, self._agent, mode)
        succeeded = not any(map(_failed, self.routed))
        wanted = "success" if succeeded else "failure"
        proof = [e for e in self.of_kind("task-response") if e["task_result"] == wanted]
        exactness = "task-equivalent" if succeeded else "not-measured"
        if any(entry["exactness"] == "mismatch" for entry in sent):
            exactness = "mismatch"
        return {
            "attempted": bool(modes),
            "mode": mode,
            "messages_sent": len(sent),
            "messages_received": len(received),
            "exactness": exactness if modes else "not-applicable",
            "task_attempted": bool(proof),
            "task_success": succeeded if proof else None,
            "task_result_sha256": proof[0]["content_sha256"] if proof else None,
        }

    def fallback_and_repair(self) -> Record:
        fallbacks = [entry["mode"] for entry in self.entries if entry["fallback"]]
        repairs = sum(entry["repair"] for entry in self.entries)
        state = self._receiver.negotiated
        causes = ["a reply broke the answer contract"] if repairs else []
        if fallbacks:
            chosen = state and state.fallback and state.reason
            causes.append(chosen or "an Urusilla attempt broke the answer contract")
        return {
            "fallback_count": len(fallbacks),
            "repair_count": repairs,
            "fallback_mode": fallbacks[0] if fallbacks else "none",
            "causes": causes,
        }


def _failed(trial: Job[TrialOutcome]) -> bool:
    return trial.outcome is None or trial.outcome.grade != "success"
