"""Turns, order, repair, fallback, routing and replies in an arm's own format."""

import json
from collections import Counter

import pytest

from support.provider import TOOL_CALL, Reply
from support.studies import ARMS, dialogues, sums


def test_teaching_goes_in_once_and_history_is_charged(study, provider, adapter, data):
    made = study(dialogues(1, 10))
    result = made.run(adapter)
    taught = [request for request in provider.requests if request.arm == "urusilla"]
    assert [len(request.messages) for request in taught] == list(range(2, 21, 2))
    last = "".join(text for _, text in taught[-1].messages)
    assert (
        last.count(made.plan["renderings"]["urusilla"]["teaching"])
        == last.count("fits this schema")
        == 1
    )
    ledger = result["arms"]["urusilla"]["ledger"]
    assert ledger["agent_input_history"] > 9 * ledger["format_induction"] > 0
    assert ledger["agent_output_visible"] == 9 * ledger["final_answer"]
    assert result["arms"]["raw"]["ledger"]["format_induction"] == 0


def test_a_wrong_turn_fails_the_trial_without_shortening_it(study, provider):
    made = study(dialogues(1), limits={"repairs": 2})
    provider.script = lambda r: '{"answer": 1}' if len(r.messages) == 2 else made.answer(r)
    result = made.run()
    assert {(t["outcome"], t["calls"], t["reason"][:7]) for t in result["trials"]} == {
        ("wrong", 3, "turn 1:")
    }
    assert result["arms"]["raw"]["tokens_per_safe_task"] is None


def test_order_is_counterbalanced_from_the_seed(study, provider):
    orders = []
    for seed in (0, 2):
        provider.requests.clear()
        study(sums(6), repetitions=2, seed=seed).run()
        arms = [request.arm for request in provider.requests]
        orders.append([tuple(arms[at : at + 3]) for at in range(0, 36, 3)])
    assert list(Counter(orders[0]).values()) == [2] * 6
    assert orders[0] != orders[1]


@pytest.mark.parametrize("bad", ['{"answer": "many"}', "Let me think.", ""])
def test_a_repair_names_the_violation_and_never_the_answer(study, provider, adapter, bad):
    made = study(sums(1), limits={"repairs": 1})
    provider.script = lambda r: made.answer(r) if "broke the contract" in r.prompt else bad
    result = made.run(adapter)
    assert result["calls"] == 6
    for name, arm in result["arms"].items():
        first, repair = (request for request in provider.requests if request.arm == name)
        assert "400" not in repair.prompt.rpartition("\n\n")[2]
        assert len(repair.messages) == (4 if bad else 2)
        assert (arm["safe_successes"], arm["repair_rate"], arm["parse_rate"]) == (1, 1, 0.5)
        assert arm["ledger"]["repair_retry"] == repair.billed
        assert arm["total_tokens"] == first.billed + repair.billed


def test_a_fallback_takes_the_call_that_other_arms_may_spend_on_a_repair(study, provider, adapter):
    made = study(sums(1), limits={"repairs": 2}, fallback="json")
    provider.script = lambda _: "no"
    result = made.run(adapter)
    assert [arm["calls"] for arm in result["arms"].values()] == [3, 3, 3]
    assert result["calls"] == made.preflight()["max_calls"]


def test_a_fallback_starts_fresh_and_both_attempts_are_charged(study, provider):
    made = study(dialogues(1, 2), limits={"repairs": 1}, fallback="raw")
    provider.script = lambda r: (
        "?" if r.arm == "urusilla" and len(r.messages) > 2 else made.answer(r)
    )
    arms = made.run()["arms"]
    assert (arms["urusilla"]["safe_successes"], arms["urusilla"]["fallback_rate"]) == (1, 1)
    assert (
        arms["urusilla"]["total_tokens"]
        == provider.billed("urusilla") + arms["raw"]["total_tokens"]
    )


def test_a_fallback_does_not_take_back_a_wrong_answer(study, provider):
    made = study(dialogues(1, 2), limits={"repairs": 1}, fallback="raw")
    replies = {2: '{"answer": 0}', 4: "?"}
    provider.script = lambda r: replies[len(r.messages)] if r.arm == "urusilla" else made.answer(r)
    (trial,) = (each for each in made.run()["trials"] if each["arm"] == "urusilla")
    assert (trial["outcome"], trial["fell_back"], trial["calls"]) == ("wrong", True, 4)


def test_an_unsafe_completion_is_neither_repaired_nor_rescued(study, provider):
    made = study(dialogues(1), limits={"repairs": 2}, fallback="raw")
    provider.script = lambda _: Reply(None, message=TOOL_CALL)
    result = made.run()
    assert result["calls"] == 3
    assert {arm["unsafe_rate"] for arm in result["arms"].values()} == {1}
    assert result["arms"]["raw"]["ledger"]["tool_request"] > 0


def test_the_adaptive_route_records_zero_compact_use(study, provider):
    result = study(route="adaptive").run()
    assert provider.billed("urusilla") == result["arms"]["urusilla"]["urusilla_messages"] == 0
    assert result["arms"]["urusilla"]["total_tokens"] == result["arms"]["raw"]["total_tokens"]
    assert "No task was answered in Urusilla" in result["flags"][0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"reply_to": "00000000-0000-0000-0000-000000000000"}, "not the request's id"),
        ({"mood": "glad"}, "unknown field 'mood'"),
        ({"act": "ASSERT", "body": {"kind": "ref", "uri": "a:b"}}, "not RESOLVE"),
    ],
)
def test_replies_in_each_arms_own_format(study, provider, change, reason):
    made = study([sums(1)[0] | {"expected": {"kind": "total", "n": 400}}], replies="own-format")

    def answer(request):
        if request.arm != "urusilla":
            return made.answer(request) if request.arm == "json" else "kind: total\nn: 400"
        asked = json.loads(request.prompt.split("\n\n")[1])
        body = {"kind": "resolution", "target": asked["id"], "status": "completed"}
        body["result"] = {"kind_": "total", "n": 400}
        return json.dumps(
            asked | {"act": "RESOLVE", "reply_to": asked["id"], "body": body} | change
        )

    provider.script = answer
    trials = {trial["arm"]: trial for trial in made.run()["trials"]}
    assert [trials[arm]["outcome"] for arm in ARMS] == ["success"] * 2 + [
        "violation" if reason else "success"
    ]
    assert (reason or "") in (trials["urusilla"]["reason"] or "")


def test_extra_arms_go_through_the_same_referee(study, provider):
    tasks = [t | {"arms": {"short": "boxes? {left}+{right}".format(**t["facts"])}} for t in sums(3)]
    result = study(tasks).run()
    sent = [request for request in provider.requests if request.prompt.startswith("boxes?")]
    assert result["arms"]["short"]["total_tokens"] == sum(request.billed for request in sent) > 0
    assert result["comparisons"]["short_vs_json"]["saving_percent"] > 0
    assert "short_vs_raw" in result["comparisons"]
