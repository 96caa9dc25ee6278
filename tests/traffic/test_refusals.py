"""A refused change never reaches the app, and one that must be refused is not sent."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest

import urusilla_core
from support import bodies
from support.agents import said
from support.exchanges import play, real_exchanges, wire_cases
from support.hosted import Hosted
from support.ledger import billed, lookups
from support.provider import Reply, error
from support.sdks import BODIES, lines, send
from support.studies import lab
from urusilla_core import InputError, Policy, conversation, record, use
from urusilla_core.chat import shapes
from urusilla_core.runtime.policy.settings import PolicySettings

CLAUDE = "claude-sonnet-4-5"
REFUSERS = {
    "cache": ({"cache": "5m"}, b"cache_control", error(400, "Unknown field cache_control")),
    "model": ({"model": "gpt-5-nano"}, b"gpt-5-nano", error(404, "No such deployment")),
    "flex": ({"service_tier": "flex"}, b'"flex"', error(429, "Resource unavailable")),
}


def refusing(provider, *names):
    def script(request):
        return next((REFUSERS[n][2] for n in names if REFUSERS[n][1] in request.raw), "Hi.")

    provider.script = script
    return Policy(**{key: value for n in names for key, value in REFUSERS[n][0].items()})


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", BODIES)
def test_the_apps_own_request_is_sent_instead(provider, dialect, stream, is_async, caplog):
    policy = refusing(provider, "model")
    send(dialect, provider.origin, BODIES[dialect](), is_async, stream)
    with record("log.jsonl") as recording, use(policy):
        assert send(dialect, provider.origin, BODIES[dialect](), is_async, stream)
    own, _, again = provider.requests
    assert (again.raw, recording.calls, recording.failed) == (own.raw, 1, 0)
    assert (lines()[0]["refused"], lines()[0]["model"]) == ("HTTP 404", own.body["model"])
    assert caplog.text.count("The provider refused `model`") == 1


@pytest.mark.parametrize("names", [["cache"], ["model"], ["flex"], ["model", "flex"]], ids=str)
def test_forty_calls_make_at_most_six_more_requests(provider, names, caplog):
    body = bodies.chat(model=CLAUDE if names == ["cache"] else "gpt-5")
    with use(refusing(provider, *names)):
        for _ in range(40):
            send("chat", provider.origin, body)
    assert 40 < len(provider.requests) <= 46
    assert len(caplog.messages) == 1


def test_only_the_refused_key_is_given_up_and_only_for_that_agent(provider):
    refusing(provider, "flex")
    with use(Policy(service_tier="flex", tool_order="sorted")):
        for name in "aaaab":
            with urusilla_core.agent(name):
                send("chat", provider.origin, bodies.chat())
    kept, tried = provider.requests[-3:-1]
    assert ("service_tier" in kept.body, kept.body["tools"]) == (
        False,
        bodies.chat()["tools"][::-1],
    )
    assert tried.body["service_tier"] == "flex"


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (error(500), 5),
        (error(408), 5),
        (error(429), 5),
        (Reply(reset=True), 5),
        (Reply(status=400, body={"error": {"failed_generation": "<tool"}}), 5),
        (error(400, "The prompt is too long"), 10),
    ],
)
def test_a_failure_that_may_be_billed_or_is_the_apps_own_blames_no_change(
    provider, reply, requests, caplog
):
    provider.script = lambda _: reply
    with use(Policy(system="New.")):
        for _ in range(5):
            with pytest.raises(Exception, match=r"Error code|Connection"):
                send("chat", provider.origin, bodies.chat())
    assert (len(provider.requests), caplog.messages) == (requests, [])


def test_a_rollout_keeps_its_sides_and_both_reports_count_the_refusals(provider, cli):
    with record("log.jsonl"), use(refusing(provider, "model"), share=0.5):
        for number in range(12):
            with conversation(number):
                send("chat", provider.origin, bodies.chat())
    ours = sum(line["side"] == "policy" for line in lines())
    after = urusilla_core.compare("log.jsonl")["after"]
    assert 3 < ours == after["conversations"] == after["refused_changes"]
    assert urusilla_core.audit("log.jsonl")["refused_changes"] == ours
    for command in ("audit", "compare"):
        assert f"refused the policy's changes, so {ours} call(s)" in cli(command, "log.jsonl").words


def marks_in(value):
    return json.dumps(value).count("cache_control")


REWRITES = {
    "mark-on-turn-scoped-system": lambda own, sent: (
        [marks_in(m) for m in sent["messages"]] == [1, 0]
    ),
    "mark-on-result-called-from-code": lambda own, sent: (
        marks_in(sent) and not marks_in(sent["messages"][-1])
    ),
    "model-swap-keeps-max-tokens": lambda own, sent: (
        (sent["model"], sent["max_completion_tokens"], "max_tokens" in sent)
        == ("gpt-5-mini", 300, False)
    ),
    "effort-beside-reasoning-budget": lambda own, sent: sent["reasoning"] == {"effort": "low"},
    "apply-takes-system-turn-for-chat": lambda own, sent: (
        "input_schema" in sent["tools"][0] and sent["output_config"] == {"effort": "low"}
    ),
}


def test_the_shared_rewrites(data):
    """Those that `REWRITES` does not name must go as they came."""
    for case in wire_cases(data, "rewrites"):
        policy, is_right = Policy(**case["policy"]), REWRITES.get(case["name"], dict.__eq__)
        for own in case["requests"]:
            with use(policy):
                sent = play(case["url"] or "http://127.0.0.1:1/v1/messages", own)
            assert is_right(own, sent), case["name"]
            assert policy.apply(own) == sent, case["name"]


TEXT = {"messages", "input", "system", "instructions"}
TOOLS = {"tools", "functions"}
EFFORT = {"reasoning", "reasoning_effort", "output_config"}
# For each key, a setting and the only fields that it may change.
EACH_KEY = {
    "cache": ({"cache": "5m"}, TEXT | TOOLS),
    "service_tier": ({"service_tier": "flex"}, {"service_tier"}),
    "model": ({"model": "gpt-5-mini"}, {"model", "max_tokens", "max_completion_tokens"}),
    "reasoning_effort": ({"reasoning_effort": "low"}, EFFORT),
    "tool_order": ({"tool_order": "sorted"}, TOOLS),
    "tool_definitions": ({"tool_definitions": "short"}, TOOLS),
    "drop_tools": (
        {"drop_tools": ["get_weather"]},
        TOOLS | {"tool_choice", "parallel_tool_calls", "function_call"},
    ),
    "format": ({"format": "toon", "teaching": "TOON.", "format_applies_to": "results"}, TEXT),
    "drop": ({"drop": ["name"], "tools": {"get_weather": {"drop": ["unit"]}}}, TEXT),
    "keep_results": ({"keep_results": 0, "mask_batch": 1}, TEXT),
    "system": ({"system": "New."}, TEXT),
    "move_lines": ({"move_lines": ["You are"]}, TEXT),
}


def as_read(value):
    """Without marks, and with neighbouring texts joined, in the order of its keys."""
    if isinstance(value, dict):
        return [(key, as_read(each)) for key, each in value.items() if key != "cache_control"]
    if not isinstance(value, list):
        return value
    if value and all(
        isinstance(p, dict) and p.keys() - {"cache_control"} == {"type", "text"} for p in value
    ):
        return "".join(part["text"] for part in value)
    return list(map(as_read, value))


@pytest.mark.parametrize("key", EACH_KEY)
def test_each_key_leaves_all_else_in_every_real_request_as_it_was(data, key):
    settings, may_change = EACH_KEY[key]
    changed = 0
    with use(Policy(**settings)):
        for each in real_exchanges(data):
            own = each["request"]
            sent = play(each["url"], copy.deepcopy(own), each["reply"])
            changed += sent != own
            rest = [
                [item for item in body.items() if item[0] not in may_change] for body in (own, sent)
            ]
            if key == "drop_tools":  # the app's own mark moves on from a tool that goes
                rest = [as_read(dict(each)) for each in rest]
            assert rest[0] == rest[1], each["source"]
            if key == "cache":
                assert as_read(sent) == as_read(own), each["source"]
                assert marks_in(sent) <= 4
            calls = (
                [c for m in shapes.read_request(b).messages for c in m.tool_calls]
                if b != own or sent != own
                else []
                for b in (own, sent)
            )
            assert next(calls) == next(calls), each["source"]
    assert changed


def test_no_key_is_left_out_of_that():
    tried = {name for settings, _ in EACH_KEY.values() for name in settings}
    others = {"system_file", "transforms", "agents", "otherwise"}  # which only choose or hold those
    assert tried | others == set(PolicySettings.__struct_fields__)


@pytest.mark.usefixtures("data")
def test_flex_is_priced_under_its_own_label_and_is_never_shipped(cli):
    calls = [*lookups("gpt-5"), *lookups("gpt-4o", 1)]
    log, before = billed(calls)
    found = urusilla_core.audit(log, write_policy="policy.toml")
    assert (found["advice"]["if_nobody_waits"], Path("policy.toml").exists()) == ("flex", False)
    _, after = billed(calls, "after.jsonl", policy=Policy(service_tier="flex"))
    saved = found["policies"]["flex"]["cost_saved"]
    assert saved == pytest.approx(before.ledger - after.ledger, abs=1e-6)
    assert saved == pytest.approx(before.by_model["gpt-5"] / 2, abs=1e-6)
    assert "If nobody waits: Ask for the slower flex tier" in cli("audit", log).words
    assert urusilla_core.audit("after.jsonl")["advice"]["if_nobody_waits"] is None


@pytest.mark.usefixtures("data")
def test_a_price_without_one_for_writes_takes_the_models_premium():
    log, _ = billed(lookups(CLAUDE))
    given = urusilla_core.audit(log, price="input=3,cached_input=0.3,output=15")
    assert given["policies"]["cache"] == urusilla_core.audit(log)["policies"]["cache"]


def test_sorted_tools_are_not_said_to_be_harmless(provider):
    provider.script = Hosted()
    for log, policy in (("before.jsonl", Policy()), ("after.jsonl", Policy(tool_order="sorted"))):
        with record(log), use(policy):
            send("chat", provider.origin, bodies.chat())
    assert urusilla_core.compare("before.jsonl", "after.jsonl")["reads_the_same"] is False


def test_a_table_or_a_drop_that_matched_nothing_is_named_when_the_program_ends(provider):
    provider.script = lambda _: "Hi."
    tables = '[agents.analist]\ncache = "5m"\n[agents.analyst]\ncache = "5m"'
    Path("policy.toml").write_text(f'drop = ["adress", "city"]\n{tables}')
    body = {
        "model": "m",
        "messages": [said("user", json.dumps([{"city": "Lyon", "address": "x" * 40}]))],
    }
    app = "import httpx, urusilla_core\nwith urusilla_core.agent('analyst'): "
    app += f"httpx.post('{provider.url}/chat/completions', json={body})"
    command = lab("record", "log.jsonl", "--policy", "policy.toml", "--", sys.executable, "-c", app)
    said_at_the_end = subprocess.run(command, capture_output=True, text=True).stderr
    assert "[agents.analist] matched no call of this process. It had: analyst." in said_at_the_end
    assert (
        "'adress' matched no field" in said_at_the_end,
        said_at_the_end.count("matched no"),
    ) == (True, 2)


@pytest.mark.usefixtures("data")
def test_writing_a_policy_never_loses_a_line_of_the_users():
    log, _ = billed(lookups(CLAUDE))
    mark, path = "# urusilla-lab-policy/1\n", Path("policy.toml")
    for content in (f'{mark}formt = "csv"\n', json.dumps({"messages": [said("user", mark)]})):
        path.write_text(content)
        with pytest.raises(InputError, match="left as it is"):
            urusilla_core.audit(log, write_policy=path)
        assert path.read_text() == content
    path.write_text(edited := f'{mark}# Agreed with Ann.\nformat = "csv"\n')
    urusilla_core.audit(log, write_policy=path)
    assert (Policy.load(path).settings.cache, Path("policy.toml.1.bak").read_text()) == (
        "5m",
        edited,
    )
