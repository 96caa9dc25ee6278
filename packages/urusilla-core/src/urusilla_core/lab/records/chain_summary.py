"""The summary that a chain's hops add up to."""

from collections.abc import Callable

from urusilla_core.lab.records.rules import Record


def summary_of(chain: Record) -> dict[str, int]:
    hops = chain["hops"]
    independent = [
        each["id"]
        for each in chain["participants"]
        if each["relationship_to_project"] == "independent"
    ]
    depths: dict[int | None, int] = {}
    for index, hop in enumerate(hops, 1):
        depths[index] = depths.get(hop["parent_hop"], 0) + 1

    def count(holds: Callable[[Record], object]) -> int:
        return sum(bool(holds(hop)) for hop in hops)

    return {
        "attempted_hops": len(hops),
        "comprehension_passed_hops": count(lambda hop: hop["comprehension_gate"]["passed"]),
        "adopted_hops": count(is_adopted),
        "actual_use_hops": count(lambda hop: hop["actual_use"]["attempted"]),
        "successful_task_hops": count(lambda hop: hop["actual_use"]["task_success"]),
        "retransmission_attempts": count(lambda hop: hop["retransmission"]["attempted"]),
        "downstream_acknowledgements": count(is_acknowledged),
        "longest_acknowledged_propagation_depth": max(depths.values()),
        "disclosed_independent_receiver_hops": count(lambda hop: hop["receiver_id"] in independent),
        "negative_or_null_hops": count(lambda hop: not _positive(hop)),
    }


def is_adopted(hop: Record) -> bool:
    return bool(hop["adoption"]["decision"] == "adopted")


def is_acknowledged(hop: Record) -> bool:
    return bool(hop["retransmission"]["result"] == "acknowledged")


def _positive(hop: Record) -> bool:
    use = hop["actual_use"]
    return bool(
        hop["comprehension_gate"]["passed"]
        and is_adopted(hop)
        and use["attempted"]
        and use["exactness"] in ("exact", "task-equivalent")
        and use["task_success"] is not False
        and (hop["token_ledger"]["post_decode_api_input"]["saving_percent"] or 0) > 0
    )
