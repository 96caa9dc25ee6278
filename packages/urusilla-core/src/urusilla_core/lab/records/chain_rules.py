"""The rules between a propagation chain's fields, and its summary. The schema has the shapes."""

from collections.abc import Callable
from datetime import datetime

from urusilla_core.analysis.ledger import CATEGORIES
from urusilla_core.base import canonical
from urusilla_core.lab.records import Checks, Groups, Record

_TASK_MODES = ("urusilla", "structured-json", "concise-natural-language")
GATE_GROUPS = ("positive_cases", "negative_cases", "exact_reconstruction_cases")


def groups(chain: Record) -> Groups:
    yield "$", _header(chain)
    yield "$.chain_summary", _summary(chain)
    for index, hop in enumerate(chain["hops"]):
        at = f"$.hops[{index}]"
        yield at, _link(chain, index)
        yield f"{at}.comprehension_gate", _gate(hop)
        yield f"{at}.adoption", _adoption(hop)
        yield f"{at}.actual_use", _use(hop)
        yield f"{at}.retransmission", _retransmission(chain, hop)
        yield f"{at}.transcript", _transcript(chain, hop)
        yield f"{at}.fallback_and_repair", _fallbacks(hop)
        yield f"{at}.token_ledger", _ledger(hop)


def _ids(chain: Record) -> list[str]:
    return [participant["id"] for participant in chain["participants"]]


def _header(chain: Record) -> Checks:
    protocol = chain["protocol"]
    try:
        datetime.fromisoformat(chain["created_at"])
    except ValueError:
        yield ".created_at", False, "must be a real UTC time"
    yield ".participants", len(set(_ids(chain))) == len(_ids(chain)), "ids must be distinct"
    yield (
        ".protocol.capsule_signature_evidence_sha256",
        protocol["capsule_signature_verified"]
        == bool(protocol["capsule_signature_evidence_sha256"]),
        "must be present exactly when the signature is verified",
    )


def _summary(chain: Record) -> Checks:
    for name, value in summary_of(chain).items():
        yield f".{name}", chain["chain_summary"][name] == value, f"the hops give {value}"


def _parties(chain: Record, item: Record) -> Checks:
    for role in ("sender_id", "receiver_id"):
        yield f".{role}", item[role] in _ids(chain), "must name a participant"
    yield ".receiver_id", item["sender_id"] != item["receiver_id"], "must differ from the sender"


def _link(chain: Record, index: int) -> Checks:
    hops = chain["hops"]
    hop, number = hops[index], hops[index]["parent_hop"]
    yield ".hop_index", hop["hop_index"] == index + 1, f"must be {index + 1}"
    yield from _parties(chain, hop)
    yield ".parent_hop", (number is None) == (index == 0), "only the first hop has no parent"
    inherited = chain["protocol"]["capsule_sha256"]
    if index and number is not None:
        yield ".parent_hop", number <= index, "must be an earlier hop"
        if number > index:
            return
        parent = hops[number - 1]
        inherited = parent["capsule_sha256"]
        siblings = [each for each in hops[:index] if each["parent_hop"] == number]
        yield ".parent_hop", not siblings, "a parent has one child"
        follows_on = hop["sender_id"] == parent["receiver_id"]
        yield ".sender_id", follows_on, "must be the parent's receiver"
        yield (
            ".parent_hop",
            _is_acknowledged(parent)
            and parent["retransmission"]["downstream_receiver_id"] == hop["receiver_id"],
            "the parent needs an acknowledged retransmission to this receiver",
        )
    for name in ("capsule_sha256", "parent_capsule_sha256"):
        yield f".{name}", hop[name] == inherited, "must be the digest that was handed down"


def _gate(hop: Record) -> Checks:
    gate = hop["comprehension_gate"]
    for name in GATE_GROUPS:
        yield f".{name}", gate[name]["passed"] <= gate[name]["total"], "passed exceeds total"
        agrees = gate["attempted"] or not gate[name]["total"]
        yield f".{name}", agrees, "must be zero, as not attempted"
    full = all(0 < gate[name]["total"] == gate[name]["passed"] for name in GATE_GROUPS)
    yield (
        ".passed",
        gate["passed"] == (gate["attempted"] and full),
        "must be true exactly when all three groups were attempted and fully passed",
    )
    is_listed = bool(gate["failures"]) == (gate["attempted"] and not gate["passed"])
    yield ".failures", is_listed, "must be listed exactly when an attempted gate failed"


def _action(action: Record, *, active: bool) -> Checks:
    authority, utility = action["authorization"], action["utility_evaluation"]
    revocation = action["revocation"]
    authorised = authority["authorization_basis"] != "none"
    yield (
        ".authorization.authorization_evidence_sha256",
        authorised == bool(authority["authorization_evidence_sha256"]),
        "must come with every basis but none",
    )
    measured = [
        utility[name] for name in ("observed_value", "minimum_threshold", "evidence_sha256")
    ]
    agrees = all((value is not None) == utility["evaluated"] for value in measured)
    yield ".utility_evaluation", agrees, "has its values and evidence exactly when evaluated"
    met = utility["evaluated"] and None not in measured and measured[0] >= measured[1]
    yield ".utility_evaluation.passed", utility["passed"] == met, "must mean observed >= threshold"
    results = ("not-invoked",) if revocation["available"] else ("not-applicable",)
    if revocation["invoked"]:
        yield ".revocation.invoked", revocation["available"], "needs an available revocation"
    allowed = ("revoked", "failed") if revocation["invoked"] else results
    yield ".revocation.result", revocation["result"] in allowed, f"must be {' or '.join(allowed)}"
    agrees = revocation["invoked"] == bool(revocation["evidence_sha256"])
    yield ".revocation.evidence_sha256", agrees, "must be present exactly when invoked"
    if active:
        bounded = authority["read_only"] and authority["reversible_participation"]
        yield ".authorization", authorised and bounded, "needs a basis, read-only and reversible"
        yield ".utility_evaluation", utility["passed"], "must have passed"
        yield ".revocation", revocation["available"], "must be available"


def _adoption(hop: Record) -> Checks:
    adopted = _is_adopted(hop)
    yield from _action(hop["adoption"], active=adopted)
    agrees = (hop["adoption"]["scope"] != "none") == adopted
    yield ".scope", agrees, "is none exactly when not adopted"
    earned = (
        hop["comprehension_gate"]["passed"] and hop["received_context"]["capsule_digest_verified"]
    )
    yield ".decision", earned or not adopted, "adoption needs a passed gate and a verified digest"


def task_traffic(
    transcript: list[Record], receiver: str, mode: str
) -> tuple[list[Record], list[Record]]:
    """The task entries that `receiver` sent and received in `mode`."""
    modes = _TASK_MODES if mode == "mixed" else (mode,)
    entries = [
        e for e in transcript if e["kind"] in ("task", "task-response") and e["mode"] in modes
    ]
    return (
        [entry for entry in entries if entry["sender_id"] == receiver],
        [entry for entry in entries if entry["receiver_id"] == receiver],
    )


def _use(hop: Record) -> Checks:
    use, receiver = hop["actual_use"], hop["receiver_id"]
    sent, received = task_traffic(hop["transcript"], receiver, use["mode"])
    yield ".mode", (use["mode"] != "none") == use["attempted"], "is none exactly when not attempted"
    yield ".mode", use["mode"] not in ("urusilla", "mixed") or _is_adopted(hop), "needs adoption"
    yield ".attempted", bool(sent + received) == use["attempted"], "needs at least one message"
    yield ".messages_sent", use["messages_sent"] == len(sent), f"the transcript has {len(sent)}"
    agrees = use["messages_received"] == len(received)
    yield ".messages_received", agrees, f"the transcript has {len(received)}"
    seen = {entry["exactness"] for entry in sent + received}
    supported = {
        "exact": seen == {"exact"},
        "task-equivalent": seen and seen <= {"exact", "task-equivalent"},
        "mismatch": "mismatch" in seen,
    }
    yield ".exactness", supported.get(use["exactness"], True), "is not what the transcript shows"
    outcome = use["task_success"], use["task_result_sha256"]
    if not use["task_attempted"]:
        yield ".task_attempted", outcome == (None, None), "an unattempted task has no outcome"
        return
    results = {"success": True, "failure": False}
    responses = [
        (results[entry["task_result"]], entry["content_sha256"])
        for entry in hop["transcript"]
        if (entry["kind"], entry["sender_id"]) == ("task-response", receiver)
        and entry["task_result"] in results
    ]
    yield ".task_result_sha256", outcome in responses, "must match a task-response and its result"


def _retransmission(chain: Record, hop: Record) -> Checks:
    onward, receiver = hop["retransmission"], hop["receiver_id"]
    target, receipt = onward["downstream_receiver_id"], onward["downstream_acknowledgement"]

    def digests(*kind_and_parties: str) -> list[str]:
        return [
            entry["content_sha256"]
            for entry in hop["transcript"]
            if (entry["kind"], entry["sender_id"], entry["receiver_id"]) == kind_and_parties
        ]

    yield from _action(onward, active=onward["intended"])
    if onward["intended"]:
        is_other = target in _ids(chain) and target != receiver
        yield ".downstream_receiver_id", is_other, "must name another participant"
        is_same = onward["capsule_sha256"] == hop["capsule_sha256"]
        yield ".capsule_sha256", is_same, "must be the hop's"
    else:
        is_empty = target is onward["capsule_sha256"] is None
        yield ".intended", is_empty, "when false, names no receiver or digest"
    agrees = (onward["result"] != "not-attempted") == onward["attempted"]
    yield ".result", agrees, "must agree with attempted"
    if onward["attempted"]:
        sent = onward["intended"] and digests("retransmission", receiver, target)
        yield ".attempted", sent, "needs intent, and the receiver's retransmission entry"
    if _is_acknowledged(hop):
        matches = (
            receipt["received"]
            and receipt["capsule_sha256"] == hop["capsule_sha256"]
            and receipt["content_sha256"] in digests("acknowledgement", target, receiver)
        )
        yield ".downstream_acknowledgement", matches, "must match an acknowledgement entry"
    else:
        yield ".downstream_acknowledgement", not any(receipt.values()), "must be empty"


def _transcript(chain: Record, hop: Record) -> Checks:
    for index, entry in enumerate(hop["transcript"]):
        at, text = f"[{index}]", entry["public_content"]
        yield f"{at}.sequence", entry["sequence"] == index + 1, f"must be {index + 1}"
        yield from ((at + place, holds, rule) for place, holds, rule in _parties(chain, entry))
        is_task = entry["kind"] in ("task", "task-response")
        is_in_band = entry["mode"] in _TASK_MODES or not is_task
        yield f"{at}.mode", is_in_band, "task traffic is never out-of-band"
        hashes = text is None or canonical.sha256(text) == entry["content_sha256"]
        yield f"{at}.public_content", hashes, "must hash to content_sha256"


def _fallbacks(hop: Record) -> Checks:
    events = hop["fallback_and_repair"]
    for name in ("fallback", "repair"):
        flagged = sum(entry[name] for entry in hop["transcript"])
        agrees = events[f"{name}_count"] == flagged
        yield f".{name}_count", agrees, f"the transcript flags {flagged}"
    fell_back = events["fallback_count"] > 0
    yield ".causes", events["causes"] or not (fell_back or events["repair_count"]), "must be given"
    agrees = (events["fallback_mode"] != "none") == fell_back
    yield ".fallback_mode", agrees, "is none exactly without a fallback"


def saving_percent(baseline: int, candidate: int) -> float | None:
    return 100 * (baseline - candidate) / baseline if baseline else None


def _is_saving(stated: float | None, baseline: int, candidate: int) -> bool:
    computed = saving_percent(baseline, candidate)
    return (
        stated is computed if stated is None or computed is None else abs(stated - computed) <= 1e-6
    )


def _ledger(hop: Record) -> Checks:
    ledger = hop["token_ledger"]
    decoded, measured = ledger["post_decode_api_input"], ledger["status"] == "measured"
    values = [
        ledger["baseline"],
        ledger["candidate"],
        decoded["baseline_tokens"],
        decoded["candidate_tokens"],
    ]
    savings = [ledger["total_task_token_saving_percent"], decoded["saving_percent"]]
    agrees = (ledger["accounting_method"] != "not-measured") == measured
    yield ".accounting_method", agrees, "must agree with status"
    agrees = decoded["status"] == ledger["status"]
    yield ".post_decode_api_input.status", agrees, "must agree with status"
    if not measured:
        is_empty = all(value is None for value in values + savings)
        yield "", is_empty, "holds only nulls when not measured"
        return
    yield "", None not in values, "needs both sides and the post-decode counts when measured"
    if None in values:
        return
    totals = [side["task_total_tokens"] for side in values[:2]]
    for name, total in zip(("baseline", "candidate"), totals, strict=True):
        side = ledger[name]
        adds_up = total == sum(side[each] for each in CATEGORIES)
        yield f".{name}.task_total_tokens", adds_up, "must be the sum of the categories"
        adds_up = side["study_total_tokens"] == total + side["judge_tokens"]
        yield f".{name}.study_total_tokens", adds_up, "must be task plus judge"
        fits = decoded[f"{name}_tokens"] <= total
        yield f".post_decode_api_input.{name}_tokens", fits, "exceeds the task total"
    follows = _is_saving(savings[0], *totals)
    yield ".total_task_token_saving_percent", follows, "does not follow from the totals"
    follows = _is_saving(savings[1], *values[2:])
    yield ".post_decode_api_input.saving_percent", follows, "does not follow from the counts"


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
        "adopted_hops": count(_is_adopted),
        "actual_use_hops": count(lambda hop: hop["actual_use"]["attempted"]),
        "successful_task_hops": count(lambda hop: hop["actual_use"]["task_success"]),
        "retransmission_attempts": count(lambda hop: hop["retransmission"]["attempted"]),
        "downstream_acknowledgements": count(_is_acknowledged),
        "longest_acknowledged_propagation_depth": max(depths.values()),
        "disclosed_independent_receiver_hops": count(lambda hop: hop["receiver_id"] in independent),
        "negative_or_null_hops": count(lambda hop: not _positive(hop)),
    }


def _is_adopted(hop: Record) -> bool:
    return bool(hop["adoption"]["decision"] == "adopted")


def _is_acknowledged(hop: Record) -> bool:
    return bool(hop["retransmission"]["result"] == "acknowledged")


def _positive(hop: Record) -> bool:
    use = hop["actual_use"]
    return bool(
        hop["comprehension_gate"]["passed"]
        and _is_adopted(hop)
        and use["attempted"]
        and use["exactness"] in ("exact", "task-equivalent")
        and use["task_success"] is not False
        and (hop["token_ledger"]["post_decode_api_input"]["saving_percent"] or 0) > 0
    )
