"""What happened at each hop of a chain, with a denominator at every stage."""

from msgspec.structs import replace

from urusilla_core.analysis.arms import is_faithful, urusilla_messages
from urusilla_core.analysis.comparisons import analyse
from urusilla_core.analysis.result import Count, GateResult, HopResult, Result
from urusilla_core.lab.chain_replay import HopReceiver, as_hops
from urusilla_core.lab.negotiation import ComprehensionTest
from urusilla_core.running.journal.entries import Finish
from urusilla_core.running.journal.folder import Run
from urusilla_core.running.scripts.replay import RunState
from urusilla_core.study.plan import Hop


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
