import base64
import contextlib
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from urusilla_core import DecodeError, UrusillaError, ValidationError
from urusilla_core.formats.urusilla import pack, unpack
from urusilla_core.language import decode, encode, normalize


def message(*arguments, **fields):
    claim = {"kind": "claim", "predicate": "p", "arguments": list(arguments)}
    return {
        "id": "00000000-0000-0000-0000-00000000000a",
        "session": "00000000-0000-0000-0000-00000000000b",
        "sender": "a",
        "recipients": ["b"],
        "act": "assert",
        "schema": "urn:test",
        "body": claim,
    } | fields


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def test_message_vectors(data):
    vectors = lines(data / "vectors/messages.jsonl")
    assert len(vectors) == 2400
    for vector in vectors:
        if vector["frame"] is None:
            with pytest.raises(UrusillaError):
                encode(vector["message"])
        else:
            assert encode(vector["message"]).hex() == vector["frame"]
            assert decode(bytes.fromhex(vector["frame"])) == normalize(vector["message"])


def test_frame_vectors(data):
    vectors = lines(data / "vectors/frames.jsonl")
    assert len(vectors) == 600
    for vector in vectors:
        frame = bytes.fromhex(vector["frame"])
        if vector["valid"]:
            assert encode(decode(frame)) == frame
        else:
            with pytest.raises(DecodeError):
                decode(frame)


def test_the_capsules_own_vectors(data):
    vectors = json.loads((data / "lab/urusilla_capsule_v0_1.json").read_text())["conformance"]
    (positive,) = vectors["positive_vectors"]
    source, frame = positive["input"], base64.b64decode(positive["wire_base64"])
    assert encode(source) == frame
    assert decode(frame) == source | positive["normalized_additions"]
    attempts = [
        lambda: encode(source | {"act": "COMMIT", "reply_to": None}),
        lambda: encode(source | {"body": source["body"] | {"kind": "future-node"}}),
        lambda: decode(frame[:40] + bytes([frame[40] ^ 1]) + frame[41:]),
        lambda: decode(frame + b"\0"),
    ]
    for negative, attempt in zip(vectors["negative_vectors"], attempts, strict=True):
        with pytest.raises(UrusillaError, match=negative["error_contains"]) as refusal:
            attempt()
        assert type(refusal.value).__name__ == negative["error_class"]


def test_the_labs_decode_challenge(data):
    frame = base64.urlsafe_b64decode((data / "lab/challenge_001.b64url").read_text().strip() + "==")
    expected = json.loads((data / "lab/challenge_001.expected.json").read_text())
    assert decode(frame) == expected
    assert encode(expected) == frame


def trees(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4)
    )


PLAIN = st.none() | st.booleans() | st.text() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = trees(PLAIN | st.binary() | st.integers(-(2**63), 2**64 - 1), st.text(max_size=3))


@given(VALUES)
def test_any_value_survives_the_wire(value):
    frame = encode(message(value))
    assert decode(frame)["body"]["arguments"] == [value]
    assert encode(decode(frame)) == frame


@given(VALUES, st.data())
def test_a_changed_frame_with_a_good_checksum_is_refused_or_canonical(value, data):
    body = bytearray(encode(message(value))[:-16])
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    frame = bytes(body) + hashlib.sha256(body).digest()[:16]
    with contextlib.suppress(DecodeError):
        assert encode(decode(frame)) == frame


@given(trees(PLAIN | st.integers(-(2**70), 2**70), st.sampled_from(["kind", "kind_", "$int", "a"])))
def test_facts_with_reserved_keys_and_huge_integers_are_carried_whole(facts):
    assert unpack(decode(encode(message(pack(facts))))["body"]["arguments"][0]) == facts


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda: 2**64, "64 bits"),
        (lambda: float("nan"), "finite"),
        (lambda: (1, 2), "tuple"),
        (lambda: "\ud800", "surrogate"),
        (lambda: "x" * (2**20 + 1), "string over"),
        (lambda: [0] * 100_001, "100000 items"),
        (lambda: [[0] * 90_000] * 3, "250000 values"),
        (lambda: [str(n) for n in range(65_536)], "distinct strings"),
        (lambda: [bytes(9 * 2**20)] * 2, "frame would be over"),
        (lambda: nested(63), "nested"),
        (lambda: {"kind": "fruit"}, "unknown kind"),
    ],
)
def test_limits_name_their_cause(value, cause):
    with pytest.raises(ValidationError, match=cause):
        encode(message(value()))


def test_values_at_the_limits_pass():
    values = [nested(62), 2**64 - 1, -(2**63), "x" * 2**20, True, 1]
    assert repr(decode(encode(message(*values)))["body"]["arguments"]) == repr(values)
