"""The rules between the fields of a propagation chain. Its schema carries the shapes."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from urusilla_core.base import canonical
from urusilla_core.lab.records.chain_summary import is_acknowledged, is_adopted, summary_of
from urusilla_core.lab.records.ledger_rules import ledger_checks
from urusilla_core.lab.records.rules import Checks, Group, Record

_TASK_MODES = ("urusilla", "structured-json", "concise-natural-language")
GATE_GROUPS = ("positive_cases", "negative_cases", "exact_reconstruction_cases")


def groups(chain: Record) -> Iterator[Group]:
    yield "$", partial(_header, chain)
    yield "$.chain_summary", partial(_summary, chain)
    for index, hop in enumerate(chain["hops"]):
        at = f"$.hops[{index}]"
        yield at, partial(_link, chain, index)
        yield f"{at}.comprehension_gate", partial(_gate, hop)
        yield f"{at}.adoption", partial(_adoption, hop)
        yield f"{at}.actual_use", partial(_use, hop)
        yield f"{at}.retransmission", partial(_retransmission, chain, hop)
        yield f"{at}.transcript", partial(_transcript, chain, hop)
        yield f"{at}.fallback_and_repair", partial(_fallbacks, hop)
        yield f"{at}.token_ledger", partial(ledger_checks, hop)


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
        yield (
            ".sender_id",
            hop["sender_id"] == parent["receiver_id"],
            "must be the parent's receiver",
        )
        yield (
            ".parent_hop",
            is_acknowledged(parent)
            and parent["retransmission"]["downstream_receiver_id"] == hop["receiver_id"],
            "the parent needs an acknowledged retransmission to this receiver",
        )
    for name in ("capsule_sha256", "parent_capsule_sha256"):
        yield f".{name}", hop[name] == inherited, "must be the digest that was handed down"


def _gate(hop: Record) -> Checks:
    gate = hop["comprehension_gate"]
    for name in GATE_GROUPS:
        yield f".{name}", gate[name]["passed"] <= gate[name]["total"], "passed exceeds total"
        yield (
            f".{name}",
            gate["attempted"] or not gate[name]["total"],
            "must be zero, as not attempted",
        )
    full = all(0 < gate[name]["total"] == gate[name]["passed"] for name in GATE_GROUPS)
    yield (
        ".passed",
        gate["passed"] == (gate["attempted"] and full),
        "must be true exactly when all three groups were attempted and fully passed",
    )
    yield (
        ".failures",
        bool(gate["failures"]) == (gate["attempted"] and not gate["passed"]),
        "must be listed exactly when an attempted gate failed",
    )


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
    yield (
        ".utility_evaluation",
        all((value is not None) == utility["evaluated"] for value in measured),
        "has its values and evidence exactly when evaluated",
    )
    met = utility["evaluated"] and None not in measured and measured[0] >= measured[1]
    yield ".utility_evaluation.passed", utility["passed"] == met, "must mean observed >= threshold"
    results = ("not-invoked",) if revocation["available"] else ("not-applicable",)
    if revocation["invoked"]:
        yield ".revocation.invoked", revocation["available"], "needs an available revocation"
    allowed = ("revoked", "failed") if revocation["invoked"] else results
    yield ".revocation.result", revocation["result"] in allowed, f"must be {' or '.join(allowed)}"
    yield (
        ".revocation.evidence_sha256",
        revocation["invoked"] == bool(revocation["evidence_sha256"]),
        "must be present exactly when invoked",
    )
    if active:
        bounded = authority["read_only"] and authority["reversible_participation"]
        yield ".authorization", authorised and bounded, "needs a basis, read-only and reversible"
        yield ".utility_evaluation", utility["passed"], "must have passed"
        yield ".revocation", revocation["available"], "must be available"


def _adoption(hop: Record) -> Checks:
    adopted = is_adopted(hop)
    yield from _action(hop["adoption"], active=adopted)
    yield (
        ".scope",
        (hop["adoption"]["scope"] != "none") == adopted,
        "is none exactly when not adopted",
    )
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
    yield ".mode", use["mode"] not in ("urusilla", "mixed") or is_adopted(hop), "needs adoption"
    yield ".attempted", bool(sent + received) == use["attempted"], "needs at least one message"
    yield ".messages_sent", use["messages_sent"] == len(sent), f"the transcript has {len(sent)}"
    yield (
        ".messages_received",
        use["messages_received"] == len(received),
        f"the transcript has {len(received)}",
    )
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
        yield (
            ".downstream_receiver_id",
            target in _ids(chain) and target != receiver,
            "must name another participant",
        )
        yield (
            ".capsule_sha256",
            onward["capsule_sha256"] == hop["capsule_sha256"],
            "must be the hop's",
        )
    else:
        yield (
            ".intended",
            target is onward["capsule_sha256"] is None,
            "when false, names no receiver or digest",
        )
    yield (
        ".result",
        (onward["result"] != "not-attempted") == onward["attempted"],
        "must agree with attempted",
    )
    if onward["attempted"]:
        sent = onward["intended"] and digests("retransmission", receiver, target)
        yield ".attempted", sent, "needs intent, and the receiver's retransmission entry"
    if is_acknowledged(hop):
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
        yield (
            f"{at}.mode",
            entry["mode"] in _TASK_MODES or not is_task,
            "task traffic is never out-of-band",
        )
        hashes = text is None or canonical.sha256(text) == entry["content_sha256"]
        yield f"{at}.public_content", hashes, "must hash to content_sha256"


def _fallbacks(hop: Record) -> Checks:
    events = hop["fallback_and_repair"]
    for name in ("fallback", "repair"):
        flagged = sum(entry[name] for entry in hop["transcript"])
        yield (
            f".{name}_count",
            events[f"{name}_count"] == flagged,
            f"the transcript flags {flagged}",
        )
    fell_back = events["fallback_count"] > 0
    yield ".causes", events["causes"] or not (fell_back or events["repair_count"]), "must be given"
    yield (
        ".fallback_mode",
        (events["fallback_mode"] != "none") == fell_back,
        "is none exactly without a fallback",
    )
