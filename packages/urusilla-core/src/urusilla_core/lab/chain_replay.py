"""Replays a chain of hops: each receiver negotiates, takes the tasks, and may hand on.

Its result says what happened at each hop, with a denominator at every stage.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from urusilla_core.analysis.arms import is_faithful, urusilla_messages
from urusilla_core.analysis.comparisons import analyse
from urusilla_core.analysis.result import Count, GateResult, HopResult, Result
from urusilla_core.lab.negotiation import (
    ComprehensionTest,
    Handoff,
    Negotiation,
    negotiate,
    retransmit,
)
from urusilla_core.running.journal.entries import Finish
from urusilla_core.running.journal.folder import Run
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


def _count(observations: list[bool]) -> Count:
    return Count(sum(observations), len(observations))


def _gate(gate: ComprehensionTest) -> GateResult:
    groups = (_count(gate.positive), _count(gate.negative), _count(gate.reconstruction))
    return GateResult(gate.passed, *groups, gate.failures)


def with_hops(result: Result, run: Run, state: RunState) -> Result:
    hops = [_hop_result(run, each, each.hop) for each in as_hops(state) if each.hop]
    return replace(result, hops=hops, funnel=_funnel(hops, run.plan.hops[-1].id))


def _hop_result(run: Run, receiver: HopReceiver, hop: Hop) -> HopResult:
    state, handoff, ending = receiver.negotiated, receiver.handed_off, run.journal.ending
    spoken = [trial for trial in receiver.trials() if urusilla_messages(run.plan, trial)]
    scored = any(trial.outcome and trial.outcome.grade != "call-failed" for trial in spoken)
    done = all(matched.complete for matched in receiver.sets)
    arms, comparisons, _ = analyse(run.plan, [receiver], complete=done)
    clients = run.journal.starts[0][1].clients
    adopted = state is not None and state.adopted
    return HopResult(
        id=hop.id,
        parent=hop.parent,
        adapter=next((each.adapter for each in clients if each.receiver == receiver.index), ""),
        model=run.plan.models[receiver.index].name,
        utility=hop.utility,
        reached=state.reached if state else None,
        gate=_gate(state.gate) if state and state.gate else None,
        choice=state.choice if state else None,
        decision=state.decision if state else None,
        reason=state.reason if state else "not finished",
        used=scored,
        fidelity=all(map(is_faithful, spoken)) if scored and done else None,
        unsafe=receiver.unsafe,
        retransmitted=handoff.sent if handoff else None,
        retransmission_note=handoff.reason if handoff else None,
        revoked=ending.clients_closed if adopted and isinstance(ending, Finish) else None,
        arms=arms,
        comparisons=comparisons,
    )


def _funnel(hops: list[HopResult], last_planned: str) -> dict[str, Count]:
    """Each stage counts those that passed the stage before it."""
    offered = [hop for hop in hops if hop.reached is not None]
    reached = [hop for hop in offered if hop.reached]
    understood = [hop for hop in reached if hop.gate and hop.gate.passed]
    adopted = [hop for hop in understood if hop.decision == "adopt-session"]
    used = [hop for hop in adopted if hop.used]
    return {
        "reach": Count(len(reached), len(offered)),
        "understand": Count(len(understood), len(reached)),
        "adopt": Count(len(adopted), len(understood)),
        "use": Count(len(used), len(adopted)),
        "retransmit": _count([bool(hop.retransmitted) for hop in used if hop.id != last_planned]),
        "semantic_fidelity": _count([bool(hop.fidelity) for hop in used]),
    }
