"""Replays a chain of hops: each receiver negotiates, takes the tasks, and may hand on."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from urusilla_core.lab.negotiation import Handoff, Negotiation, negotiate, retransmit
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.running.scripts.replay import Job, Receiver, RunState, matched_sets
from urusilla_core.running.scripts.trial import TrialOutcome
from urusilla_core.study.plan import Hop, Plan
from urusilla_core.study.settings.tables import Lab


@dataclass
class HopReceiver(Receiver):
    hop: Hop | None = None  # None where a plain study is recorded as a chain of one
    negotiation: Job[Negotiation] | None = None
    handoff: Job[Handoff] | None = None

    @property
    def hop_id(self) -> str | None:
        return self.hop.id if self.hop else None

    @property
    def negotiated(self) -> Negotiation | None:
        return self.negotiation.outcome if self.negotiation else None

    @property
    def handed_off(self) -> Handoff | None:
        return self.handoff.outcome if self.handoff else None

    def side_jobs(self) -> list[Job[Any]]:
        return [job for job in (self.negotiation, self.handoff) if job]

    def fell_back(self, trial: Job[TrialOutcome]) -> bool:
        """Whether it left Urusilla: after a broken reply, or with this whole hop."""
        whole_hop = trial.arm == "urusilla" and self.negotiated and self.negotiated.fallback
        return bool(whole_hop) or super().fell_back(trial)

    @property
    def unsafe(self) -> bool:
        return any(job.outcome and job.outcome.unsafe for job in self.side_jobs()) or any(
            trial.outcome and trial.outcome.grade == "unsafe" for trial in self.trials()
        )


def as_hops(state: RunState) -> list[HopReceiver]:
    return [
        each if isinstance(each, HopReceiver) else HopReceiver(each.index, each.sets)
        for each in state.receivers
    ]


def replay_chain(plan: Plan, lab: Lab, journal: JournalIndex) -> RunState:
    """The receivers reached so far. Only the last can have work left."""
    receivers = []
    for index, hop in enumerate(plan.hops):
        receivers.append(receiver := _replay_hop(plan, lab, journal, index, hop))
        if not (receiver.handed_off and receiver.handed_off.sent):
            break
    return RunState(receivers, may_grow=True)


def _replay_hop(plan: Plan, lab: Lab, journal: JournalIndex, index: int, hop: Hop) -> HopReceiver:
    job = Job(f"{hop.id}/negotiation", index, "urusilla", partial(negotiate, plan, lab, hop))
    receiver = HopReceiver(index, hop=hop, negotiation=job.replay(journal, plan.retries))
    state = job.outcome
    if state is None or not (state.adopted or state.fallback):
        return receiver
    instead = {"urusilla": state.fallback} if state.fallback else None
    receiver.sets = matched_sets(plan, journal, index, f"{hop.id}/", instead)
    used = all(matched.complete for matched in receiver.sets) and not receiver.unsafe
    if used and state.adopted and lab.allow_retransmission and hop.retransmission:
        script = partial(retransmit, plan, hop.retransmission, state)
        handoff = Job(f"{hop.id}/retransmission", index, "urusilla", script)
        receiver.handoff = handoff.replay(journal, plan.retries)
    return receiver
