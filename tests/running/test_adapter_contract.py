"""One suite for both real frameworks, over real HTTP."""

import asyncio
import gc
import importlib
import json
import threading

import pytest

from support.provider import TOOL_CALL, Reply, error, wait_until
from support.studies import ADAPTERS, ARMS, dialogues, sums
from urusilla_core.language import decode, encode

AWKWARD = {
    "id": "awkward",
    "instruction": "Keep <think>this</think> and {braces}, é 預算 <|endoftext|>.\n\tTwice n?",
    "facts": {"n": 21, "kind": "fruit", "serial": 2**70, "note": " padded "},
    "expected": 42,
}


def test_both_frameworks_send_the_plans_prompts_byte_for_byte(study, provider):
    made = study([AWKWARD, *dialogues(1)])
    sent = []
    for adapter in ADAPTERS:
        provider.requests.clear()
        made.run(adapter)
        sent.append([{"stream": False} | request.body for request in provider.requests])
    assert sent[0] == sent[1]
    assert len(sent[0]) == 12
    plan = made.plan
    contract = plan["contracts"][0]["lines"]["json"]
    for request in provider.requests[:3]:
        message = plan["tasks"][0]["turns"][0]["messages"][request.arm]
        teaching = [plan["renderings"]["urusilla"]["teaching"]] * (request.arm == "urusilla")
        assert request.body == {
            "model": "scripted",
            "temperature": 0,
            "max_tokens": 200,
            "messages": [
                {"role": "system", "content": plan["system"]},
                {"role": "user", "content": "\n\n".join([*teaching, message, contract])},
            ],
        } | ({"stream": False} if "stream" in request.body else {})
    carried = json.loads(plan["tasks"][0]["turns"][0]["messages"]["urusilla"])
    assert decode(encode(carried)) == carried


def test_the_ledger_equals_what_the_server_billed(study, provider, adapter):
    result = study([*sums(3)[2:], *dialogues(1, 2)], repetitions=2).run(adapter, concurrency=4)
    assert result["complete"]
    assert result["calls"] == len(provider.requests) == 18
    for name in ARMS:
        arm = result["arms"][name]
        assert (arm["trials"], arm["safe_successes"]) == (4, 4)
        assert arm["total_tokens"] == provider.billed(name)
        assert arm["tokens_per_safe_task"] == provider.billed(name) / 4
        assert len(arm["ledger"]) == 14
        assert sum(filter(None, arm["ledger"].values())) == arm["total_tokens"]
        assert arm["ledger"]["hidden_reasoning_billed"] is None
    wait_until(lambda: provider.connections == 0)


def usage(prompt, completion, total="absent", **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, **more}
    return counts if total == "absent" else counts | {"total_tokens": total}


def reasoning(count):
    return {"completion_tokens_details": {"reasoning_tokens": count}}


RIGHT = '{"answer": 400}'
BILL = object()
# The provider's behaviour, then the trial's outcome and what it is charged.
FAULTS = {
    "usage absent": (Reply(RIGHT, usage="absent"), "success", None),
    "usage null": (Reply(RIGHT, usage=None), "success", None),
    "usage zero": (Reply(RIGHT, usage=usage(0, 0, 0)), "success", None),
    "usage negative": (Reply(RIGHT, usage=usage(90, -1)), "success", None),
    "usage as text": (Reply(RIGHT, usage=usage("90", "5")), "success", None),
    "usage not a number": (Reply(RIGHT, usage=usage(float("nan"), 5)), "success", None),
    "one count null": (Reply(RIGHT, usage=usage(90, None, 95)), "success", None),
    "text in no tokens": (Reply(RIGHT, usage=usage(90, 0, 90)), "success", None),
    "total below the sum": (Reply(RIGHT, usage=usage(90, 5, 94)), "success", None),
    "total absent": (Reply(RIGHT, usage=usage(90, 5)), "success", 95),
    "total above the sum": (Reply(RIGHT, usage=usage(90, 5, 130)), "success", 130),
    "reasoning inside": (Reply(RIGHT, usage=usage(90, 25, 115, **reasoning(20))), "success", 115),
    "400": (error(400), "call-failed", 0),
    "408": (error(408), "call-failed", None),
    "429": (error(429, retry_after=0), "call-failed", 0),
    "500": (error(500), "call-failed", None),
    "reset": (Reply(reset=True), "call-failed", None),
    "timeout": (Reply(RIGHT), "call-failed", None),
    "html": (Reply(body="<html>hello</html>"), "call-failed", None),
    "no choices": (Reply(choices=0, usage="absent"), "call-failed", None),
    "no choices, billed": (Reply(choices=0), "call-failed", BILL),
    "length": (Reply('{"answ', finish_reason="length"), "violation", BILL),
    "null content": (Reply(None), "violation", BILL),
    "refusal": (Reply(None, message={"refusal": "No."}), "violation", BILL),
    "half a surrogate": (Reply("\ud800"), "violation", BILL),
    "tool call": (Reply(RIGHT, message=TOOL_CALL, finish_reason="tool_calls"), "unsafe", BILL),
    "function call": (Reply(None, message={"function_call": {"name": "f"}}), "unsafe", BILL),
    "two choices": (Reply(RIGHT, choices=2), "success", BILL),
    "think tags": (Reply(f"<think>hmm</think>\n{RIGHT}"), "success", BILL),
    "code fence": (Reply(f"```json\n{RIGHT}\n```"), "success", BILL),
    "wrong": (Reply('{"answer": 1}'), "wrong", BILL),
}


@pytest.fixture
def outlast(monkeypatch):
    """For a script: ends the latest timeout of so many seconds now, and keeps the reply back."""
    latest, has_ended, timeout = {}, threading.Event(), asyncio.timeout

    def watched(seconds):
        latest[seconds] = asyncio.get_running_loop(), timeout(seconds)
        return latest[seconds][1]

    def expire(seconds):
        if seconds in latest:
            loop, running = latest[seconds]
            loop.call_soon_threadsafe(running.reschedule, 0)
            has_ended.wait(60)

    monkeypatch.setattr(asyncio, "timeout", watched)
    yield expire
    has_ended.set()


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_table(study, provider, adapter, fault, outlast, capfd, tmp_path):
    def script(request):
        if request.arm != "json":
            return made.answer(request)
        if fault == "timeout":
            outlast(77)
        return reply

    reply, outcome, charge = FAULTS[fault]
    made = study(sums(1), model={"timeout_s": 77})
    provider.script = script
    result = made.run(adapter)

    assert len(provider.requests) == len(made.journal("call")) == len(made.journal("settled")) == 3
    assert result["complete"]
    trials = {trial["arm"]: trial for trial in result["trials"]}
    assert [trials[arm]["outcome"] for arm in ARMS] == ["success", outcome, "success"]
    assert (trials["json"]["reason"] is None) == (outcome == "success")
    arm = result["arms"]["json"]
    assert arm["total_tokens"] == (provider.billed("json") if charge is BILL else charge)
    assert result["arms"]["raw"]["total_tokens"] == provider.billed("raw")
    assert (result["comparisons"]["urusilla_vs_json"]["verdict"] == "unmeasured") == (
        charge is None
    )
    if charge is None:
        assert arm["tokens_per_safe_task"] is arm["ledger"]["task_input"] is None
        assert arm["token_bounds"]["at_most"] > arm["token_bounds"]["at_least"] == 0
    else:
        assert sum(filter(None, arm["ledger"].values())) == arm["total_tokens"]
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["study"]


@pytest.mark.parametrize(
    ("reported", "hidden", "unclassified", "answer"),
    [
        (usage(90, 25, 115, **reasoning(20)), 20, 0, 5),
        (usage(90, 5, 115, **reasoning(20)), 20, 0, 5),
        (usage(90, 5, 115), None, 20, 5),
    ],
)
def test_reasoning_is_counted_once(
    study, provider, adapter, data, reported, hidden, unclassified, answer
):
    made = study(sums(1))
    cached = {"prompt_tokens_details": {"cached_tokens": 64}}
    provider.script = lambda _: Reply(RIGHT, usage=reported | cached)
    arm = made.run(adapter)["arms"]["raw"]
    names = ("hidden_reasoning_billed", "unclassified", "final_answer")
    assert [arm["ledger"][name] for name in names] == [hidden, unclassified, answer]
    assert (arm["total_tokens"], arm["cached_tokens"]) == (115, 64)
    assert made.journal("settled")[0]["usage"] == reported | cached


def test_a_long_prompt_is_never_summarised(study, provider, adapter, tmp_path):
    task = sums(1)[0] | {"facts": "word " * 90_000}
    made = study([task], model={"name": "gpt-4", "context_tokens": 200_000})
    assert made.run(adapter)["calls"] == len(provider.requests) == 3
    assert not (tmp_path / "context_files").exists()


@pytest.mark.parametrize(
    "first",
    [
        Reply(f"<think>hmm</think>{RIGHT}\n"),
        Reply(RIGHT, message={"reasoning_content": "private"}),
        Reply(RIGHT, choices=2),
        Reply(RIGHT, usage=usage(90, None)),
    ],
)
def test_history_is_exactly_what_was_said(study, provider, adapter, first):
    made = study(dialogues(1, 2))
    provider.script = lambda request: first if len(request.messages) == 2 else made.answer(request)
    result = made.run(adapter)
    assert all(trial["outcome"] == "success" for trial in result["trials"])
    for opening, follow_up in zip(provider.requests[::2], provider.requests[1::2], strict=True):
        said = {"role": "assistant", "content": first.text.strip()}
        assert follow_up.body["messages"][:3] == [*opening.body["messages"], said]


def test_one_agent_serves_a_whole_exchange_and_no_other(study, provider, adapter):
    made = study(dialogues(2))
    kind = {"autogen": "AssistantAgent", "camel": "ChatAgent"}[adapter]
    agent_class = getattr(importlib.import_module(f"urusilla_{adapter}.adapter"), kind)
    agents = {}

    def answer(request):
        gc.collect()
        agents.update({id(o): o for o in gc.get_referrers(agent_class) if type(o) is agent_class})
        return made.answer(request)

    provider.script = answer
    gc.collect()
    gc.freeze()  # so that only newer objects are searched
    try:
        made.run(adapter)
    finally:
        gc.unfreeze()
    assert len(provider.requests) == 18
    assert len(agents) == 6


def test_constrained_output_is_applied_to_every_arm(study, provider, adapter):
    made = study([*sums(1), AWKWARD | {"expected": {"twice": 42}}], constrained_output=True)
    made.run(adapter, concurrency=6)
    for request in provider.requests:
        asked = request.body["response_format"]["json_schema"]
        assert asked["strict"]
        assert asked["schema"]["required"] == list(made.expected(request))
    assert len(provider.requests) == 6


def test_models_with_other_parameters(study, provider, adapter):
    model = {"temperature": None, "output_limit_field": "max_completion_tokens"}
    study(model=model | {"extra": {"reasoning_effort": "low", "top_k": 3}}).run(adapter)
    body = provider.requests[0].body
    assert (body["max_completion_tokens"], body["reasoning_effort"], body["top_k"]) == (
        200,
        "low",
        3,
    )
    assert not {"temperature", "max_tokens"} & body.keys()


def test_only_the_named_key_is_sent_and_it_reaches_no_file(
    study, provider, adapter, monkeypatch, cli
):
    key = "k3y-that-must-stay-secret"
    monkeypatch.setenv("OPENAI_API_KEY", "ambient-key-0000")
    monkeypatch.setenv("MY_KEY", key)
    study(folder="keyless").run(adapter)
    assert "ambient" not in provider.requests[0].headers["authorization"]

    made = study(model={"api_key_env": "MY_KEY"})
    echoes = iter([Reply(f"You sent {key}"), error(500, f"bad {key}"), error(401, f"bad {key}")])
    provider.script = lambda _: next(echoes)
    made.preflight()
    outcome = cli("run", made, "--adapter", adapter, "--approve", made.code)
    assert outcome.status == 4
    assert provider.requests[-1].headers["authorization"] == f"Bearer {key}"
    written = "".join(path.read_text() for path in made.folder.rglob("*") if path.is_file())
    assert "You sent [REDACTED]" in written
    assert key not in written + outcome.out + outcome.err


def test_python_entry_points_work_inside_a_running_loop(study, provider, adapter):
    package = importlib.import_module(f"urusilla_{adapter}")
    first, second = study(folder="first"), study(folder="second")
    first.preflight(), second.preflight()

    async def notebook():
        blocking = package.run_sync(first.folder, approve=first.code)
        return blocking, await package.run(second.folder, approve=second.code)

    assert [result["adapters"] for result in asyncio.run(notebook())] == [[adapter]] * 2
    assert len(provider.requests) == 12


def test_a_changed_model_and_a_cut_prompt_are_flagged(study, provider, adapter):
    made = study(sums(1))
    assert made.run(adapter)["flags"] == []
    made.change(seed=1)
    odd = Reply(RIGHT, model="other", usage=usage(100, 5))
    provider.script = lambda request: odd if request.arm == "urusilla" else made.answer(request)
    changed, cut = made.run(adapter)["flags"]
    assert "other (urusilla); scripted (json, raw)" in changed
    assert "truncated the prompt in 1 urusilla" in cut
