"""A model writes each message."""

import json
import re
import threading
from decimal import Decimal

import pytest

import urusilla_core
from support.processes import Command
from support.provider import TOOL_CALL, Reply, error, wait_until
from support.studies import dialogues, edit_json, lookups, orders
from urusilla_core import InputError, RunStopped, formats, language
from urusilla_core.formats import registry
from urusilla_core.running.scripts.read_back import judge
from urusilla_core.running.scripts.trial import Written
from urusilla_core.study.plan import Relay

PRICES = {"prices": {"input": 1, "output": 4}}


def is_sender(request):
    return "The facts:\n" in request.prompt


def facts_in(request):
    return json.loads(request.prompt.partition("The facts:\n")[2])


def write(request, facts=None):
    form = registry.find(re.search(r"in the format (\S+)\. ", request.prompt)[1])
    return form.as_written(form.render(facts or facts_in(request)))


def read(request):
    number = int(re.search(r"Which city is order (\d+)", request.prompt)[1])
    return json.dumps({"city": orders(number // 100)[1]["city"]})


@pytest.fixture
def relay(study, provider):
    def make(tasks=None, sender=write, receiver=read, **settings):
        settings = {"formats": ["json", "csv"], "sender": "model"} | settings
        made = study(tasks or lookups(2), **settings)
        provider.script = lambda request: (sender if is_sender(request) else receiver)(request)
        return made

    return make


def test_the_receiver_gets_the_senders_bytes_and_no_other_facts(relay, provider, adapter):
    made = relay(
        sender=lambda request: f"  note {request.number} ::\t{{not csv \u00e9\n",
        sender_brief="Be brief.",
        system="You route.",
        contract="",
    )
    made.run(adapter)
    senders, receivers = provider.requests[::2], provider.requests[1::2]
    assert len(receivers) == 4
    for sender, receiver, task in zip(
        senders, receivers, sorted(lookups(2) * 2, key=str), strict=True
    ):
        assert facts_in(sender) == task["facts"]
        assert [role for role, _ in sender.messages] == ["system", "user"]
        assert sender.messages[0][1].endswith("Be brief.")
        assert "Which city" not in json.dumps(sender.body)
        assert "tools" not in sender.body
        assert receiver.messages == [
            ("system", "You route."),
            ("user", f"{sender.replied}\n\n{task['instruction']}"),
        ]
        assert (sender.body["max_tokens"], receiver.body["max_tokens"]) == (512, 200)


def test_the_ledger_equals_the_bill_with_repairs(relay, provider, adapter, data):
    def receiver(request):
        first = request.messages[1][1]
        return "Hm." if request.prompt == first else '{"city": "Perth"}'

    made = relay(receiver=receiver, limits={"repairs": 1}, model=PRICES, constrained_output=True)
    promised = made.preflight()
    result = made.run(adapter)
    arms, written = result["arms"].values(), list(filter(is_sender, provider.requests))
    assert len(provider.requests) == promised["max_calls"] == 12
    assert promised["new_calls"][adapter] == 8
    assert sum(arm["total_tokens"] for arm in arms) == provider.billed()
    assert sum(arm["ledger"]["encode_decode_model"] for arm in arms) == sum(
        r.billed for r in written
    )
    assert not any("response_format" in request.body for request in written)
    for arm in arms:
        writing, reading = arm["sender"]["writing"], arm["sender"]["reading"]
        assert writing["tokens"] == arm["ledger"]["encode_decode_model"]
        assert writing["tokens"] + reading["tokens"] == arm["total_tokens"]
        assert Decimal(writing["cost"]) + Decimal(reading["cost"]) == Decimal(arm["cost"])
        assert sum(filter(None, arm["ledger"].values())) == arm["total_tokens"]
    assert urusilla_core.verify(made.folder)["complete"]


def test_a_kill_between_the_two_calls_pays_for_neither_twice(relay, provider, adapter):
    release = threading.Event()

    def turned_away(request):  # free, and holds the run between the two calls
        return read(request) if release.is_set() else error(429, retry_after=300)

    made = relay(lookups(1), receiver=turned_away, formats=["csv"], limits={"retries": 1})
    made.preflight()
    with Command("run", made, "--adapter", adapter, "--approve", made.code):  # killed at its end
        wait_until(lambda: len(provider.requests) == 2)
        wait_until(lambda: (made.run_folder / "journal.jsonl").read_text().count("\n") == 5)
    release.set()
    arm = made.run(adapter)["arms"]["csv"]
    assert [is_sender(request) for request in provider.requests if request.billed] == [True, False]
    assert provider.requests[0].replied in provider.requests[-1].prompt
    assert (arm["total_tokens"], arm["safe_successes"]) == (provider.billed(), 1)
    assert urusilla_core.verify(made.folder)["complete"]


@pytest.mark.parametrize("name", ["json", "csv", "toon", "yaml", "urusilla", "urusilla-lean"])
def test_the_report_says_where_each_task_was_lost(relay, cli, tmp_path, name):
    def sender(request):
        rows = facts_in(request)["orders"]
        return {1: 'Here they "are', 2: write(request, {"orders": rows[2:]})}.get(
            rows[0]["id"] // 100, f"```\n{write(request)}\n```"
        )

    def receiver(request):
        return read(request) if "order 402" in request.prompt else '{"city": "Nowhere"}'

    made = relay(lookups(4), sender, receiver, formats=[name])
    result = made.run()
    lost = [trial["lost_at"] for trial in result["trials"]]
    assert lost == ["sender-format", "sender-facts", "receiver", None]
    messages = result["arms"][name]["sender"]["messages"]
    assert messages == {"broke-format": 1, "changed-facts": 1, "faithful": 2}
    said = cli("report", made, "--details", "--html", "page.html").words
    for text in (said, (tmp_path / "page.html").read_text()):
        assert "1 because the receiver misread a faithful message" in text
        assert f"{name}: writing took" in text


def test_prose_is_blamed_only_for_a_value_that_it_lacks(relay):
    def sender(request):
        rows = facts_in(request)["orders"]
        told = rows if rows[0]["id"] == 101 else rows[1:]
        return " ".join(f"Order {r['id']} goes to {r['city']}: {r['kg']} kg. None." for r in told)

    made = relay(sender=sender, receiver=lambda _: '{"city": "Nowhere"}', formats=["raw"])
    assert [trial["lost_at"] for trial in made.run()["trials"]] == ["unknown", "sender-facts"]


def test_the_harness_adds_urusillas_envelope(relay, provider):
    relay(lookups(1), formats=["urusilla"]).run()
    sender, receiver = provider.requests
    assert list(json.loads(sender.replied)) == ["act", "body"]
    (message,) = (part for part in receiver.prompt.split("\n\n") if part.startswith('{"act"'))
    assert message.startswith(sender.replied[:-1])
    assert language.normalize(json.loads(message))["recipients"] == ["agent"]
    assert formats.read("urusilla", message) == facts_in(sender)
    assert all(each.prompt.startswith("Urusilla 0.1 is") for each in provider.requests)


def test_a_later_message_is_not_blamed_for_an_earlier_turn(relay, provider):
    def sender(request):
        return write(request) if facts_in(request)["left"] == 100 else "{"

    made = relay(dialogues(1, 2), sender, lambda _: '{"answer": 0}', formats=["json"])
    (trial,) = made.run()["trials"]
    assert (trial["lost_at"], trial["calls"]) == ("receiver", 4)
    assert [len(request.messages) for request in provider.requests] == [2, 2, 2, 4]


@pytest.mark.parametrize(
    ("reply", "outcome", "lost_at"),
    [
        (Reply(message=TOOL_CALL), "unsafe", "sender-format"),
        (error(400), "call-failed", None),
    ],
)
def test_a_sender_that_sends_nothing_ends_its_trial(relay, provider, reply, outcome, lost_at):
    def sender(request):
        return reply if facts_in(request)["orders"][0]["id"] == 101 else write(request)

    trial = relay(sender=sender, formats=["csv"]).run()["trials"][0]
    assert (trial["outcome"], trial["lost_at"]) == (outcome, lost_at)
    assert not any("order 102" in request.prompt for request in provider.requests)


def test_a_sender_of_unknown_cost_leaves_writing_unknown(relay):
    made = relay(sender=lambda request: Reply(write(request), usage=None), formats=["csv"])
    arm = made.run()["arms"]["csv"]
    assert arm["sender"]["writing"]["tokens"] is arm["ledger"]["encode_decode_model"] is None
    assert arm["sender"]["reading"]["tokens"] > 0


def test_the_receipt_bounds_the_receivers_prompt_by_the_senders_limit(relay):
    def worst(limit):
        summary = relay(lookups(1), formats=["csv"], sender_output_tokens=limit).preflight()
        return summary["worst_case_tokens"], any("cut off" in each for each in summary["warnings"])

    (low, is_cut), (high, is_still_cut) = worst(10), worst(1010)
    assert (high - low, is_cut, is_still_cut) == (2000, True, False)  # written once, read once
    tasks = [lookups(1)[0] | {"facts": {"orders": orders(1, 80)}}]
    made = relay(tasks, formats=["csv", "json-pretty"])
    made.preflight()
    assert made.plan["sender"]["max_output_tokens"] > len(json.dumps(tasks, indent=2)) / 3


def test_calls_are_reused_and_the_control_has_no_sender(relay, provider):
    made = relay(limits={"max_calls": 5})
    with pytest.raises(RunStopped):
        made.run()
    made.change(limits={"max_calls": None}, formats=["json", "csv", "no-facts", "urusilla"])
    assert made.preflight()["new_calls"]["autogen"] == 14 - len(provider.requests)
    result = made.run()
    assert len(provider.requests) == 14
    assert result["arms"]["no-facts"]["sender"] is None
    assert result["arms"]["csv"]["sender"]["messages"] == {"faithful": 2}
    made.change(sender_output_tokens=600)
    summary = made.preflight()
    assert summary["new_calls"]["autogen"] == 12
    assert "set sender_output_tokens = 512" in str(summary["warnings"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sender": "harness", "sender_brief": "Hi."}, 'needs sender = "model"'),
        ({"replies": "own-format"}, "cannot be combined"),
        ({"tasks": [{"instruction": "What is 2 and 2?", "expected": 4}]}, "nothing to write"),
    ],
)
def test_a_study_that_no_sender_fits_is_refused(study, settings, cause):
    with pytest.raises(InputError, match=cause):
        study(**{"sender": "model"} | settings).preflight()


def test_preflight_warns_of_facts_that_a_senders_format_cannot_carry(relay):
    tasks = [lookups(1)[0] | {"facts": {"depot": {"orders": orders(1)}}}]
    assert "csv arm's format cannot carry" in str(relay(tasks).preflight()["warnings"])


def test_a_senders_reasoning_is_held_back(relay, provider):
    def sender(request):
        return f"<think>{json.dumps(facts_in(request))}</think>{write(request)}"

    relay(lookups(1), sender, formats=["csv"], model={"max_output_tokens": 8000}).run()
    sent, received = provider.requests
    assert received.prompt.startswith(write(sent) + "\n\n")
    assert sent.body["max_tokens"] == 8000


def test_preflight_shows_both_prompts_of_a_faultless_trial(relay, provider):
    made = relay(lookups(1), formats=["json"], sender_brief="Be brief.")
    shown = made.preflight()["arms"]["json"]
    made.run()
    sender, receiver = provider.requests
    assert shown["first_sender_prompt"] == "\n\n".join(text for _, text in sender.messages)
    assert "\n\n".join(shown["first_prompt"].values()) == receiver.prompt


def test_a_ceiling_at_the_worst_case_stops_nothing(relay):
    made = relay(lookups(1), lambda _: "word " * 3000, formats=["csv"], sender_output_tokens=4000)
    made.change(limits={"max_tokens": made.preflight()["worst_case_tokens"]})
    assert made.run()["complete"]


@pytest.mark.parametrize(
    ("name", "facts", "text", "reading"),
    [
        ("raw", {"total": 12000, "state": "in_transit"}, "12,000 are in transit.", "not-judged"),
        ("raw", {"n": 3}, "There are three.", "not-judged"),
        ("raw", {"kg": 3.5}, "kg: 9.9", "changed-facts"),
        ("raw", {"n": 1}, "n: 100", "changed-facts"),
        ("csv", [{"a": 1}, {"a": 2}], "a\r\n1\r\n2", "faithful"),
        ("json", {"a": 1, "notes": "x"}, '{"a": 1}', "faithful"),
        ("json", {"a": 1, "notes": "x"}, '{"a": 1, "notes": "x"}', "changed-facts"),
        ("json", {"a": 1}, 'Here it is:\n{"a": 1}', "broke-format"),
        ("yaml", {"a": 1}, "Here it is:\n\na: 1", "broke-format"),
        ("yaml", [{"a": 1}], "Here it is:\n- a: 1", "broke-format"),
        ("toon", {"a": [1, 2]}, "Here it is:\na[2]: 1,2", "broke-format"),
        ("csv", [{"a": 1}, {"a": 2}], "Here it is:\na\n1\n2", "broke-format"),
        ("yaml", {"a": 1}, "Here it is:\na: 2", "changed-facts"),
        ("yaml", {"a": 1}, "b: 2\na: 1", "changed-facts"),
        ("json", "It rains.", "It rains.", "broke-format"),
        ("json", "It rains.", '{"rain": true}', "not-judged"),
    ],
)
def test_reading_a_message_back(name, facts, text, reading):
    is_data = not isinstance(facts, str)
    written = Written(Relay(json.dumps(facts) if is_data else facts, is_data, "", ""), text, 0, 0)
    assert judge(registry.find(name), written, ("notes",)) == reading


def test_a_stored_plan_that_has_lost_its_sender_gets_a_clear_error(relay, cli):
    made = relay()
    made.run()
    edit_json(made.run_folder / "plan.json", lambda plan: plan.update(sender=None))
    assert "its sender no longer fits the rest" in cli("report", made).err


def test_the_headline_says_when_a_saving_may_come_from_the_senders_faults(relay, cli):
    def sender(request):
        is_csv = "in the format csv" in request.prompt
        return Reply("a\n1", finish_reason="length") if is_csv else write(request)

    made = relay(lookups(30), sender)
    assert made.run(concurrency=8)["recommendation"]["arm"] == "csv"
    headline = cli("report", made).words
    assert "Of csv's 30 messages, the sender wrote 30 with facts lost or changed" in headline
    assert "`sender_output_tokens` cut off 30 of csv's messages" in headline
    urusilla_core.import_files(made.run_folder / "result.json")
    assert "a model wrote" in urusilla_core.board()[0]["comparable_within"]["boundary"]
