"""All that a report says of the Lab's hops."""

from collections.abc import Iterator

from urusilla_core.analysis.result import RESULT_FORMAT, Comparison, HopResult, Result
from urusilla_core.reporting.blocks import Bar, Bars, Block, Chain, Hop, Section, Table, Text, texts
from urusilla_core.reporting.findings.explanations import finding, per_safe_task
from urusilla_core.reporting.text import span

_PAIRS_KEY = (
    "The Interop Lab's own verdicts, pair by pair. They use plain 95% intervals, and one call of "
    "unknown cost leaves a pair unmeasured."
)


def blocks(result: Result) -> Iterator[Block]:
    pairs = list(result.comparisons.values())
    if pairs and (result.hops or result.format != RESULT_FORMAT):
        figures = Section(
            "More figures", [Text(_PAIRS_KEY, "note"), _pairs(pairs)], folded=True, page_only=True
        )
        yield Section("Pair by pair, as staged", [*texts(map(finding, pairs)), figures])
    if not result.hops:
        return
    hops = [
        Hop(hop.id, f"{hop.adapter}, {hop.model}", _stages(hop), list(_notes(hop)))
        for hop in result.hops
    ]
    funnel = {
        name.replace("_", " "): Bar(count.passed, f"{count.passed}/{count.of}")
        for name, count in result.funnel.items()
    }
    counts = Text(f"Funnel: {', '.join(f'{name} {bar.words}' for name, bar in funnel.items())}")
    bars = [(name, [bar]) for name, bar in funnel.items()]
    yield Section(
        "The chain", [Chain(hops), counts, Bars("funnel", bars, scale=result.funnel["reach"].of)]
    )


def _pairs(pairs: list[Comparison]) -> Table:
    def signed(value: float | None, verdict: str) -> str:
        missing = "unknown" if verdict == "unmeasured" else "n/a"
        return missing if value is None else f"{value:+,.1f}"

    return Table(
        ["Comparison", "Saving %", "95% interval", "Success points", "95% interval", "Verdict"],
        [
            [
                f"{each.candidate} vs {each.baseline}",
                signed(each.saving_percent, each.verdict),
                span(each.saving_interval, "+,.1f"),
                signed(each.success_difference_points, each.verdict),
                span(each.success_interval, "+.1f"),
                each.verdict,
            ]
            for each in pairs
        ],
    )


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
        yield f"Tokens per safe task: {', '.join(costs)}."
