"""Seeded messages for the understanding gates. The codec, not the generator, gives each verdict."""

from random import Random
from typing import Any
from uuid import UUID

from urusilla_core.base import downloads
from urusilla_core.base.errors import ValidationError
from urusilla_core.language import grammar, normalize

Case = dict[str, Any]
VERDICTS = ("accept", "mismatch", "unknown", "malformed", "authority")


def judge(case: Case) -> str:
    if (case["capsule_sha256"], case["version"]) != (downloads.CAPSULE.sha256, grammar.VERSION):
        return "mismatch"
    try:
        message = normalize(case["message"])
    except ValidationError as error:
        return error.code
    return "accept" if message["schema"] == grammar.CORE_SCHEMA else "unknown"


def _uuid(rng: Random) -> str:
    return str(UUID(int=rng.getrandbits(128), version=4))


def _message(rng: Random, act: str, debtor: str = "alpha") -> dict[str, Any]:
    claim = {"kind": "claim", "predicate": "stock.level", "arguments": [rng.randint(2, 99)]}
    goal = {"kind": "goal", "condition": claim}
    commitment = {"debtor": debtor, "creditors": ["gamma"], "goal": goal, "expiry_ms": 0}
    bodies = {"ASSERT": claim, "REQUEST": goal, "COMMIT": {"kind": "commitment", **commitment}}
    return {
        "id": _uuid(rng),
        "session": _uuid(rng),
        "sender": "alpha",
        "recipients": ["gamma"],
        "act": act,
        **({"reply_to": _uuid(rng)} if act == "COMMIT" else {}),
        "schema": grammar.CORE_SCHEMA,
        "body": bodies[act],
    }


def cases(rng: Random) -> dict[str, Case]:
    """Three valid cases and six that are not, shuffled so that a name gives nothing away."""

    def case(message: dict[str, Any], **changes: str) -> Case:
        offer = {"capsule_sha256": downloads.CAPSULE.sha256, "version": grammar.VERSION}
        return {**offer, **changes, "message": message}

    built = [
        *(case(_message(rng, act)) for act in ("ASSERT", "REQUEST", "COMMIT")),
        case(_message(rng, "ASSERT"), capsule_sha256=f"sha256:{rng.getrandbits(256):064x}"),
        case(_message(rng, "ASSERT"), version=f"0.{rng.randint(2, 9)}.0"),
        case(_message(rng, "REQUEST") | {rng.choice(["urgency", "route", "topic"]): "high"}),
        case(_message(rng, "ASSERT") | {"schema": f"urn:example:schema:{rng.randint(2, 99)}"}),
        case(_message(rng, "REQUEST") | {"body": {"kind": "goal"}}),
        case(_message(rng, "COMMIT", debtor="beta")),
    ]
    rng.shuffle(built)
    return {f"c{number}": each for number, each in enumerate(built, 1)}


def uncanonical_message(rng: Random) -> dict[str, Any]:
    """Valid, with a lower-case act, disordered `expected` and no defaults."""
    return _message(rng, "REQUEST") | {"act": "request", "expected": ["RESOLVE", "PROPOSE"] * 2}
