"""The rules of a hop's token ledger."""

from urusilla_core.analysis.ledger import CATEGORIES
from urusilla_core.lab.records.rules import Checks, Record


def saving_percent(baseline: int, candidate: int) -> float | None:
    return 100 * (baseline - candidate) / baseline if baseline else None


def _is_saving(stated: float | None, baseline: int, candidate: int) -> bool:
    computed = saving_percent(baseline, candidate)
    return (
        stated is computed if stated is None or computed is None else abs(stated - computed) <= 1e-6
    )


def ledger_checks(hop: Record) -> Checks:
    ledger = hop["token_ledger"]
    decoded, measured = ledger["post_decode_api_input"], ledger["status"] == "measured"
    values = [
        ledger["baseline"],
        ledger["candidate"],
        decoded["baseline_tokens"],
        decoded["candidate_tokens"],
    ]
    savings = [ledger["total_task_token_saving_percent"], decoded["saving_percent"]]
    yield (
        ".accounting_method",
        (ledger["accounting_method"] != "not-measured") == measured,
        "must agree with status",
    )
    yield (
        ".post_decode_api_input.status",
        decoded["status"] == ledger["status"],
        "must agree with status",
    )
    if not measured:
        yield (
            "",
            all(value is None for value in values + savings),
            "holds only nulls when not measured",
        )
        return
    yield "", None not in values, "needs both sides and the post-decode counts when measured"
    if None in values:
        return
    totals = [side["task_total_tokens"] for side in values[:2]]
    for name, total in zip(("baseline", "candidate"), totals, strict=True):
        side = ledger[name]
        yield (
            f".{name}.task_total_tokens",
            total == sum(side[each] for each in CATEGORIES),
            "must be the sum of the categories",
        )
        yield (
            f".{name}.study_total_tokens",
            side["study_total_tokens"] == total + side["judge_tokens"],
            "must be task plus judge",
        )
        yield (
            f".post_decode_api_input.{name}_tokens",
            decoded[f"{name}_tokens"] <= total,
            "exceeds the task total",
        )
    yield (
        ".total_task_token_saving_percent",
        _is_saving(savings[0], *totals),
        "does not follow from the totals",
    )
    yield (
        ".post_decode_api_input.saving_percent",
        _is_saving(savings[1], *values[2:]),
        "does not follow from the counts",
    )
