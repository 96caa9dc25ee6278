"""The report's tables as rows of text, for the terminal and the page alike."""

from typing import NamedTuple

from urusilla_core.analysis.result import ArmResult, Comparison, HopResult, Result
from urusilla_core.analysis.summary import number, per_safe_task
from urusilla_core.presentation.text import arm_label, percent, span


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def costs(arms: dict[str, ArmResult]) -> Grid:
    return Grid(
        ["Arm", "Tokens per safe task", "95% interval", "Safe successes", "Total tokens", "Calls"],
        [
            [
                name,
                per_safe_task(arm),
                span(arm.tokens_per_safe_task_interval),
                f"{arm.safe_successes:,}/{arm.trials:,}",
                number(arm.total_tokens),
                number(arm.calls),
            ]
            for name, arm in arms.items()
        ],
    )


def comparisons(compared: dict[str, Comparison]) -> Grid:
    def signed(value: float | None, verdict: str) -> str:
        missing = "unknown" if verdict == "unmeasured" else "n/a"
        return missing if value is None else f"{value:+,.1f}"

    return Grid(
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
            for each in compared.values()
        ],
    )


def rates(result: Result) -> Grid:
    priced = [f"Cost ({result.currency})"] if result.spend.priced else []
    return Grid(
        ["Arm", "Parsed", "Repaired", "Fell back", "Unsafe", "Median ms", "Cached tokens", *priced],
        [
            [
                name,
                *map(
                    percent, (arm.parse_rate, arm.repair_rate, arm.fallback_rate, arm.unsafe_rate)
                ),
                number(arm.latency_ms.median) if arm.latency_ms else "n/a",
                number(arm.cached_tokens),
                *[arm.cost or "unknown"] * len(priced),
            ]
            for name, arm in result.arms.items()
        ],
    )


def bounds(result: Result) -> list[str]:
    return [
        f"{name}: {arm.unknown_calls:,} call(s) of unknown cost. Bounds, not a measurement: "
        f"{arm.token_bounds.at_least:,} tokens are known, {arm.token_bounds.at_most:,} with the "
        "reservations."
        for name, arm in result.arms.items()
        if arm.token_bounds
    ]


def arm_notes(result: Result) -> list[str]:
    """Ways in which an arm is not simply its format."""
    notes = []
    for name, arm in result.arms.items():
        if (label := arm_label(name, arm.format)) != name:
            notes.append(f"{label} is not a format that the Urusilla project defines.")
        if arm.dropped_fields:
            notes.append(f"{name} is lossy: it leaves out {', '.join(arm.dropped_fields)}.")
        if arm.sent_as_json:
            notes.append(
                f"{name} sent {arm.sent_as_json:,} of the tasks' messages as minified JSON, "
                f"because {arm.format} cannot carry their facts."
            )
    return notes


def hop_stages(hop: HopResult) -> dict[str, bool | None]:
    """Passed, failed, or None where the hop did not get there."""
    adopted = hop.decision == "adopt-session"
    return {
        "reach": hop.reached,
        "understand": hop.gate.passed if hop.gate else None,
        "adopt": adopted if hop.decision else None,
        "use": hop.used if adopted else None,
        "retransmit": hop.retransmitted,
    }


def hop_notes(hop: HopResult) -> list[str]:
    notes = [f"{hop.decision or 'No decision'}: {hop.reason}."]
    if gate := hop.gate:
        groups = {
            "positive": gate.positive,
            "negative": gate.negative,
            "exact": gate.reconstruction,
        }
        notes.append(f"Gates: {', '.join(f'{n} {c.passed}/{c.of}' for n, c in groups.items())}.")
    if hop.retransmission_note:
        notes.append(f"Retransmission: {hop.retransmission_note}.")
    if hop.unsafe:
        notes.append("An unsafe completion ended the chain here.")
    if hop.revoked is not None:
        notes.append(f"Adoption {'was' if hop.revoked else 'could not be'} revoked at the close.")
    return notes
