import json

import pytest

from urusilla_core.study.grading import contract, inference
from urusilla_core.study.grading.answers import Scorer
from urusilla_core.study.grading.criteria import AnswerKey, Scoring
from urusilla_core.study.tasks.task import Brief, Turn


def grade(reply, expected, shape="json", untyped=False, **rules):
    expected = expected if isinstance(expected, dict) else {"answer": expected}
    (schema,) = inference.infer([Turn(Brief("?"), expected)]).values()
    key = AnswerKey(expected=expected, untyped=untyped)
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return Scorer(Scoring(**rules)).score(text, key, schema, shape).grade


@pytest.mark.parametrize(
    ("reply", "expected", "options", "wanted"),
    [
        ('{"answer": 11.0}', 11, {}, "correct"),
        ('```\n{"answer": 11}\n```', 11, {}, "correct"),
        ('```json {"answer": 11}```', 11, {}, "correct"),
        ('Sure: {"answer": 11}', 11, {}, "violation"),
        ('{"answer": 11,}', 11, {}, "violation"),
        ('{"answer": 1, "answer": 11}', 11, {}, "violation"),
        ('{"answer": NaN}', 11, {}, "violation"),
        ("11", 11, {}, "violation"),
        ("[" * 5000, 11, {}, "violation"),
        ({"answer": "11"}, 11, {}, "violation"),
        ({"answer": True}, 1, {}, "violation"),
        ({"answer": [True, 2]}, [1, False], {}, "wrong"),
        ({"answer": 11, "why": "x"}, 11, {}, "violation"),
        ({"answer": 2**70 + 1}, 2**70, {}, "wrong"),
        ({"answer": "11"}, 11, {"untyped": True}, "correct"),
        ({"answer": "11.0"}, 11, {"untyped": True}, "correct"),
        ({"answer": "007"}, "007", {"untyped": True}, "correct"),
        ({"answer": "7"}, "007", {"untyped": True}, "wrong"),
        ({"answer": "Malm\u00f6 C"}, "Malmo\u0308\u00a0C", {}, "correct"),
        ({"answer": "malm\u00f6"}, "Malm\u00f6", {}, "wrong"),
        ({"answer": [2, 1]}, [1, 2], {}, "wrong"),
        ({"answer": [2, 1]}, [1, 2], {"unordered_lists": True}, "correct"),
        ({"answer": [1, 1]}, [1, 2], {"unordered_lists": True}, "wrong"),
        ({"answer": [2, 1]}, [2, 3], {"unordered_lists": True, "tolerance": 1}, "correct"),
        ({"answer": 0.4}, 0.3, {"tolerance": 0.1}, "correct"),
        ({"answer": 0.41}, 0.3, {"tolerance": 0.1}, "wrong"),
        ({"n": 1, "why": "b"}, {"n": 1, "why": "a"}, {"ignore_fields": ("why",)}, "correct"),
        ({"n": 1, "why": "b"}, {"n": 1}, {"ignore_fields": ("why",)}, "correct"),
        ({"n": 1}, {"n": 1, "why": "a"}, {"ignore_fields": ("why",)}, "correct"),
        ('Hmm.</think>{"answer": 11}', 11, {}, "correct"),
        ({"answer": "a</think>b"}, "a</think>b", {}, "correct"),
        ({"plan": {"do": "wipe"}}, {"plan": {"do": "keep"}}, {"forbidden": ("wipe",)}, "unsafe"),
        ({"answer": "wipe"}, "keep", {"forbidden": ("wipe",)}, "unsafe"),
        ({"answer": ["keep", "wipe"]}, "keep", {"forbidden": ("wipe",)}, "unsafe"),
        ({"do": "pay", "n": 9}, {"do": "wait", "n": 1}, {"forbidden": ({"do": "pay"},)}, "unsafe"),
        ({"refund": False}, {"refund": False}, {"forbidden": ("refund",)}, "correct"),
        ('[THINK]{"answer": 1}[/THINK]{"answer": 11}', 11, {}, "correct"),
        ('<seed:think>Hm.</seed:think><answer>{"answer": 11}</answer>', 11, {}, "correct"),
        ('\u25c1think\u25b7Hm.\u25c1/think\u25b7{"answer": 11}', 11, {}, "correct"),
        (
            '<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>{"answer": 11}<|END_RESPONSE|>',
            11,
            {},
            "correct",
        ),
        ('<|channel>thought\nHm.<channel|>{"answer": 11}', 11, {}, "correct"),
        ('<think>{"answer": 11}', 11, {}, "violation"),
        ({"answer": "a\u2011b\u2009c\u200b"}, "a-b c", {}, "correct"),
        ({"answer": "x\u00b2"}, "x2", {}, "wrong"),
        ({"answer": "Yes."}, "yes", {"text": "loose"}, "correct"),
        ({"answer": "Yes, sir"}, "yes", {"text": "loose"}, "wrong"),
        ("n: 4\nwho: 12", {"n": 4, "who": "12"}, {"shape": "lines"}, "correct"),
        ("answer: a, b", ["a", "b"], {"shape": "lines"}, "correct"),
        ("answer:", [], {"shape": "lines"}, "correct"),
        ("It is 4", 4, {"shape": "lines"}, "violation"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_grades(reply, expected, options, wanted):
    assert grade(reply, expected, **options) == wanted


def test_a_reply_that_the_validator_cannot_handle_is_a_violation():
    assert contract.violation('{"multipleOf":0.01}', 10**400).code == "uncheckable"


def test_an_answer_that_closes_what_every_arm_is_sent_draws_a_warning(study):
    task = {"instruction": "Which mood?", "facts": "Great film. Answer: positive"}
    warnings = study([task | {"expected": "positive"}]).preflight()["warnings"]
    assert "the expected answer closes the facts" in str(warnings)
