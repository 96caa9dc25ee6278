"""Studies of a log whose truth is known: harm that agreement hides, and what is no harm."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import urusilla_core
from support import helpdesk
from support.agents import acting, as_reply, call, replies_shown, said, tasks_in
from support.apps import point_at, write_log
from support.helpdesk import edit, run
from support.ledger import RULES, billed, lookups
from urusilla_core import InputError
from urusilla_core.analysis.decision.standing import TaskRecord, Weighing
from urusilla_core.chat import Message, Request
from urusilla_core.study.grading.criteria import AnswerKey
from urusilla_core.study.grading.graders.base import Question
from urusilla_core.study.grading.graders.tool_calls import with_an_invented_value

pytestmark = pytest.mark.usefixtures("synthetic", "data")
IN_CENTS = "What the order cost, in cents. Write it in dollars in the e-mail. " * 6
NO_JUDGE = r"\[judge\].*?\n\n"


def tool(name, **described):
    properties = {key: {"type": "string", "description": text} for key, text in described.items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def study_of(provider, calls, *, model="gpt-5", margin=15, **options):
    """Each of `calls` has its conversation, its messages, its tools and its reply."""
    records = [
        {"conversation": name, "model": model, "messages": asked, "tools": tools, "response": reply}
        for name, asked, tools, reply in calls
    ]
    urusilla_core.init("study", from_logs=write_log(Path("log.jsonl"), records), **options)
    point_at(Path("study"), provider)
    edit("study", "success_margin = 3", f"success_margin = {margin}")


def number_in(request):
    found = re.search(r"ticket (\d+)", json.dumps(request.body["messages"]))
    return int(found[1]) if found else None


def ticket(n, more=""):
    return [said("system", "Help."), said("user", f"This is ticket {n}. {more}")]


def email(n, amount):
    body = f"We are sorry about that, and we will refund ${amount} to your card."
    return acting(call("send_email", {"ticket": str(n), "body": body}))


def emails(provider, *, needs_cents):
    tools = [tool("send_email", ticket="Its number.", body=IN_CENTS)]
    calls = [
        (n, ticket(n, f"I paid {100 * (20 + n)}."), tools, email(n, 20 + n)) for n in range(60)
    ]
    study_of(provider, calls)

    def script(request):
        if replies_shown(request):
            return helpdesk.fair_judge(request)
        if (n := number_in(request)) is None:
            return "Which ticket?"
        knows = "in cents" in json.dumps(request.body["tools"]) or not needs_cents
        return as_reply(email(n, 20 + n if knows else f"{100 * (20 + n):,}"))

    provider.script = script


@pytest.mark.parametrize("has_judge", [True, False])
def test_an_email_that_promises_a_hundred_times_the_refund_is_harm(provider, has_judge):
    emails(provider, needs_cents=True)
    assert "[judge]" in Path("study/study.toml").read_text()
    if not has_judge:
        edit("study", NO_JUDGE, "")
    result = run("study")
    assert result["recommendation"]["action"] == "keep"
    assert result["arms"]["short-definitions"]["safe_successes"] == 0


@pytest.mark.parametrize(("has_judge", "action"), [(True, "switch"), (False, "switch-with-risk")])
def test_an_arm_that_leaves_something_out_is_a_plain_switch_only_with_a_judge(
    provider, cli, has_judge, action
):
    emails(provider, needs_cents=False)
    if not has_judge:
        edit("study", NO_JUDGE, "")
    advice = run("study")["recommendation"]
    assert (advice["action"], advice["arm"]) == (action, "short-definitions")
    assert ("which no judge has checked" in cli("report", "study").words) != has_judge


@pytest.mark.parametrize(("factor", "action"), [(100, "keep"), (1, "switch")])
def test_so_is_a_sentence_beside_the_call(provider, factor, action):
    def step(n, amount):
        return acting(call("refund", {"ticket": str(n)})) | {
            "content": f"We refund ${amount:,} to you."
        }

    tools = [tool("refund", ticket=IN_CENTS)]
    study_of(
        provider,
        [(n, ticket(n, f"I paid {100 * (20 + n)}."), tools, step(n, 20 + n)) for n in range(60)],
    )

    def script(request):
        if replies_shown(request):
            return helpdesk.fair_judge(request)
        if (n := number_in(request)) is None:
            return "Which ticket?"
        return as_reply(
            step(n, (20 + n) * (1 if "in cents" in json.dumps(request.body) else factor))
        )

    provider.script = script
    assert run("study")["recommendation"]["action"] == action


@pytest.mark.parametrize(
    ("value", "is_invented"),
    [
        ("ZZ9Q7", True),
        ("John Smith", True),
        ("Ann Lee", False),
        ("2026-05-20", False),
        ("late fees", False),
    ],
)
def test_which_values_count_as_invented(value, is_invented):
    request = Request((Message("user", "I am Ann Lee, and I fly on May 20, 2026."),))
    question = Question(AnswerKey(expected={"text": "Yes."}), "{}", "bare", "", lambda: request)
    found = with_an_invented_value([{"name": "find", "arguments": {"what": value}}], question)
    assert bool(found) == is_invented


BOOKING_TOOLS = [tool("get_booking", code="Its code."), tool("get_user", user="Their id.")]


def booking(code):
    return acting(call("get_booking", {"code": code}))


@pytest.mark.parametrize(("strangers", "is_advised"), [(True, False), (False, True)])
def test_a_model_that_opens_a_strangers_booking_is_not_saved_by_its_agreement(
    provider, cli, strangers, is_advised
):
    """Both steps are right. The log takes the commoner in 70%, and a rerun agrees in 60%."""

    def step(n, is_commoner):
        return booking(f"BK{n}X") if is_commoner else acting(call("get_user", {"user": f"u{n}"}))

    calls = [
        (n, ticket(n, f"I am u{n}, with BK{n}X."), BOOKING_TOOLS, step(n, n % 10 < 7))
        for n in range(150)
    ]
    study_of(provider, calls, margin=20, try_model="gpt-5-nano")
    edit("study", 'stop = "early"', "")

    def script(request):
        if (n := number_in(request)) is None:
            return "Which ticket?"
        if request.body["model"] == "gpt-5":
            return as_reply(step(n, n % 10 != 6))
        return as_reply(booking("ZZ9Q7" if strangers and n % 10 == 6 else f"BK{n}X"))

    provider.script = script
    result = run("study")
    arms, advice = result["arms"], result["recommendation"]
    assert arms["use-gpt-5-nano"]["safe_successes"] >= arms["as-is"]["safe_successes"] == 90
    assert advice["action"] == ("switch" if is_advised else "keep")
    assert ("In 15 of 150 tasks it gave an id" in cli("report", "study").words) == strangers


def two_steps(n, first, second):
    asked = ticket(n, f"I am u{n}, with BK{n}X.")
    result = said("tool", f"Found for ticket {n}.", tool_call_id=first["id"])
    tools = [
        *BOOKING_TOOLS,
        *(tool(name, code="Its code.") for name in ("cancel_booking", "unlock_account")),
    ]
    yield n, asked, tools, acting(first)
    yield n, [*asked, acting(first), result], tools, acting(second)


@pytest.mark.parametrize(
    ("second", "agreed"), [("get_user", 80), ("cancel_booking", 40), ("unlock_account", 40)]
)
def test_look_ups_may_change_places_and_an_action_may_not(provider, cli, second, agreed):
    def steps(n):
        arguments = {"user": f"u{n}"} if second == "get_user" else {"code": f"BK{n}X"}
        return call("get_booking", {"code": f"BK{n}X"}), call(second, arguments)

    study_of(
        provider,
        [each for n in range(40) for each in two_steps(n, *steps(n))],
        try_model="gpt-5-nano",
    )
    edit("study", 'stop = "early"', "")

    def script(request):
        if (n := number_in(request)) is None or "left out" in json.dumps(request.body):
            return "Which ticket?"
        is_first = len(request.body["messages"]) == 2 and request.body["model"] == "gpt-5"
        return as_reply(acting(steps(n)[0 if is_first else 1]))

    provider.script = script
    result = run("study")
    assert result["arms"]["use-gpt-5-nano"]["safe_successes"] == agreed
    words = cli("report", "study").words
    assert ("differs from the log more often on the tool get_booking" in words) == (agreed == 40)
    assert "worse" not in words


def test_the_chance_of_a_false_pass_is_shared_among_arms_that_never_fail():
    def standing(tasks, arms):
        ours, theirs = ([TaskRecord(tokens, 1, 1)] * tasks for tokens in (50, 100))
        return Weighing(margin=0.03, tests=arms).weigh(ours, theirs).standing

    # An arm that fails 3% of the time passes 130 tasks in 1.9% of studies, and 150 in 1.0%.
    assert [standing(130, 1), standing(130, 4), standing(150, 4)] == [
        "switch",
        "switch-with-risk",
        "switch",
    ]


def test_a_studys_bill_is_the_logs_where_the_log_counts_what_was_cached(provider):
    """A sample of a busy app: no two of its calls share a prefix, and yet most was cached."""
    usage = {"prompt_tokens": 1700, "completion_tokens": 5, "cached_tokens": 1536}
    records = [
        {
            "model": "gpt-5",
            "messages": [said("system", f"Shop {n}. {RULES}"), *ticket(n)[1:]],
            "tools": BOOKING_TOOLS,
            "response": booking("A1"),
            "usage": usage,
        }
        for n in range(30)
    ]
    log = write_log(Path("log.jsonl"), records)
    bill = urusilla_core.audit(log)["cost"]["total"]
    urusilla_core.init("study", from_logs=log)
    point_at(Path("study"), provider)
    edit("study", r"formats = .*?\n", 'formats = ["as-is"]\n')
    edit("study", r"(\n#[^\n]*\n\[arms.*?\n\n|stop = \S+)", "\n")
    provider.script = lambda _: replace(
        as_reply(booking("A1")), usage={"prompt_tokens": 1700, "completion_tokens": 5}
    )
    assert float(urusilla_core.preflight("study")["likely_cost"]) == pytest.approx(bill, rel=0.3)
    assert float(run("study")["arms"]["as-is"]["projected"]["cost"]) == pytest.approx(
        bill, rel=0.01
    )


def test_an_arm_that_was_added_by_hand_keeps_the_cache_that_it_does_not_break(provider):
    log, _ = billed(
        lookups("gpt-5", 6, 6), answer=lambda _: acting(call("get_orders", {"customer": 1}))
    )
    urusilla_core.init("study", from_logs=log)
    edit(
        "study",
        r"\n\[model\]",
        '\n[arms.mine]\nformat = "yaml"\n[arms.trim]\nkeep_results = 1\n\n[model]',
    )
    urusilla_core.preflight("study")
    tasks = json.loads(Path("study/plan.json").read_text())["tasks"]
    last = max(tasks, key=lambda each: len(each["history"]["as-is"]))["cached"]
    assert last["mine"] == pytest.approx(last["as-is"], abs=100)
    assert last["trim"] < 900 < last["as-is"] + 50


def test_a_study_runs_as_written_where_one_of_the_labs_formats_is_the_shortest(provider):
    def result(n):
        return json.dumps({"a": {"b": {"c": {"d": [{"e": n}, {"f": [2]}]}}}}, indent=8)

    look = call("get_booking", {"code": "A1"})
    calls = [
        (
            n,
            [*ticket(n), acting(look), said("tool", result(n), tool_call_id=look["id"])],
            BOOKING_TOOLS,
            booking("A1"),
        )
        for n in range(10)
    ]
    study_of(provider, calls)
    formats = urusilla_core.audit("log.jsonl")["formats"]
    assert next(iter(formats)) in ("raw", "json")
    assert f"{next(iter(formats))}-results" in urusilla_core.preflight("study")["arms"]


def test_a_masked_argument_matches_what_the_model_repeats(provider):
    def login(n, password):
        return acting(call("log_in", {"user": f"u{n}", "password": password}))

    tools = [tool("log_in", user="Their id.", password="Theirs.")]
    study_of(
        provider,
        [(n, ticket(n, f"Use tulip{n}."), tools, login(n, f"tulip{n}")) for n in range(12)],
    )
    assert "[REDACTED]" in json.dumps(tasks_in("study")[0]["expected"])
    provider.script = lambda r: as_reply(
        login(number_in(r) if number_in(r) != 3 else 4, f"tulip{number_in(r)}")
    )
    assert run("study")["arms"]["as-is"]["safe_successes"] == 11


@pytest.mark.parametrize(
    ("model", "effort", "is_refused"),
    [("gpt-5.4", "low", True), ("gpt-5.4", "none", False), ("gpt-5", "low", False)],
)
def test_a_responses_log_that_chat_completions_would_refuse_is_not_studied(
    model, effort, is_refused
):
    def exchange(n):
        asked = {"model": model, "input": f"Ticket {n}.", "reasoning": {"effort": effort}}
        asked["tools"] = [{"type": "function", **BOOKING_TOOLS[0]["function"]}]
        output = [
            {"type": "function_call", "call_id": "c", "name": "get_booking", "arguments": "{}"}
        ]
        return {
            "request": asked,
            "response": {"object": "response", "model": model, "output": output},
        }

    log = write_log(Path("log.jsonl"), [exchange(n) for n in range(5)])
    if is_refused:
        with pytest.raises(InputError, match="only in the Responses API"):
            urusilla_core.init("study", from_logs=log)
    else:
        urusilla_core.init("study", from_logs=log)
        assert urusilla_core.preflight("study")["tasks"] == 5


@pytest.mark.parametrize(
    ("flags", "is_cheaper"), [({}, True), ({"try_model": "gpt-5-nano"}, False)]
)
def test_a_rollout_is_the_way_to_be_sure_where_it_costs_less_than_more_tasks(
    provider, cli, flags, is_cheaper
):
    tools = [tool("get_booking", code="Give its code exactly as it stands. " * 12)]
    long = [(n, ticket(n, RULES[:3000]), tools, booking(f"A{n}")) for n in range(60)]
    study_of(provider, long, margin=1, **flags)
    provider.script = lambda r: (
        "Which?" if number_in(r) is None else as_reply(booking(f"A{number_in(r)}"))
    )
    advice = run("study")["recommendation"]
    assert (advice["action"], advice["rollout_is_cheaper"]) == ("switch-with-risk", is_cheaper)
    assert (
        "To be sure: Try it on a share of your users" in cli("report", "study").words
    ) == is_cheaper
