"""All that a report says of the Lab's hops."""

from collections.abc import Iterator

from urusilla_core.analysis.result import HopResult, Result
from urusilla_core.reporting.blocks import Bar, Bars, Block, Chain, Hop, Section, Text, texts
from urusilla_core.reporting.views.findings.explanations import finding, per_safe_task

_PAIRS_KEY = (
    "The Interop Lab's own verdicts, pair by pair. They use plain 95% intervals, and one call of "
    "unknown cost leaves a pair unmeasured."
)


def blocks(result: Result) -> Iterator[Block]:
    pairs = list(result.comparisons.values())
    if not result.hops:
        return
    yield Section(
        "Pair by pair", [Text(_PAIRS_KEY, "note"), *texts(map(finding, pairs))] if pairs else []
    )
    hops = [
        Hop(hop.id, f"{hop.adapter}, {hop.model}", _stages(hop), list(_notes(hop)))
        for hop in result.hops
    ]
    bars = [
        (name.replace("_", " "), [Bar(count.passed, f"{count.passed}/{count.of}")])
        for name, count in result.funnel.items()
    ]
    yield Section("The chain", [Chain(hops), Bars("funnel", bars, scale=result.funnel["reach"].of)])


def funnel(result: Result) -> list[Block]:
    counts = [f"{name.replace('_', ' ')} {n.passed}/{n.of}" for name, n in result.funnel.items()]
    return [Text(f"Funnel: {', '.join(counts)}")] if result.hops else []


def _stages(hop: HopResult) -> dict[str, bool | None]:
    adopted = hop.decision == "adopt-session"
    return {
        "reach": hop.reached,
        "understand": hop.gate.passed if hop.gate else None,
        "adopt": adopted if hop.decision else None,
        "use": hop.used if adopted else None,
        "retransmit": hop.retransmitted,
    }


def _notes(hop: HopResult) -> Iterator[str]:
    yield f"{hop.decision or 'No decision'}: {hop.reason}."
    if gate := hop.gate:
        groups = {
            "positive": gate.positive,
            "negative": gate.negative,
            "exact": gate.reconstruction,
        }
        yield f"Gates: {', '.join(f'{n} {c.passed}/{c.of}' for n, c in groups.items())}."
    if hop.retransmission_note:
        yield f"Retransmission: {hop.retransmission_note}."
    if hop.unsafe:
        yield "An unsafe completion ended the chain here."
    if hop.revoked is not None:
        yield f"Adoption {'was' if hop.revoked else 'could not be'} revoked at the close."
    if any(arm.trials for arm in hop.arms.values()):
        costs = (f"{name} {per_safe_task(arm)}" for name, arm in hop.arms.items())
        yield f"Tokens per success: {', '.join(costs)}."
