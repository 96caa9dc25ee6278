"""A recording's bill is what the provider charged, or else it says "at least" and why."""

import base64
import gzip
import json
import re
import struct
from pathlib import Path

import httpx
import pytest

import urusilla_core
from support.agents import acting, call, said
from support.apps import write_log
from support.exchanges import play, real_exchanges, wire_cases
from support.sdks import lines
from urusilla_core import InputError, record
from urusilla_core.api.logs import open_logs
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.priced import priced_calls

CHAT = "http://127.0.0.1:1/v1/chat/completions"
ASKED = {"model": "gpt-5", "messages": [said("user", "Count the bolts.")]}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
ANSWERED = {"choices": [{"message": said("assistant", "41")}], "usage": USAGE}


@pytest.mark.parametrize("text", [True, False])
def test_each_real_exchange_is_recorded_and_billed_as_its_reference_is(data, text):
    exchanges, wrong = real_exchanges(data), []
    refused = sum(bool(re.search(r'(?m)^(data: )?{\s*"error": ?{', e["reply"])) for e in exchanges)
    with record("log.jsonl", text=text) as recording:
        for number, each in enumerate(exchanges):
            with urusilla_core.conversation(number):
                play(each["url"], each["request"], each["reply"])
    assert (recording.calls, recording.failed, recording.lost) == (
        len(exchanges) - refused,
        refused,
        0,
    )
    assert {"text_left_out" in line for line in lines() if "failure" not in line} == {not text}
    # The reference has DeepSeek's prices at its peak hours.
    write_log(Path("log.jsonl"), [line | {"at": "2026-12-30T02:00:00"} for line in lines()])
    calls = list(priced_calls(open_logs("log.jsonl"), Meter(), PriceList()))
    assert len(calls) == recording.calls
    for priced in calls:
        each, bill = exchanges[int(priced.call.conversation)], priced.bill
        tokens = {
            "prompt": bill.prompt,
            "output": bill.output,
            "cached": priced.counted.cached or 0,
        }
        # The reference leaves out the fees of OpenAI's hosted tools.
        cost = priced.cost_of(bill) if priced.call.response.hosted_calls else priced.cost
        if not (each["tokens"] or {}).get("prompt"):  # no usage, or the zero that stands for none
            continue
        is_right = each["usd"] in (None, pytest.approx(cost, abs=1e-6))
        if not (is_right and each["tokens"] == pytest.approx(tokens)):
            wrong.append((each["source"], each["tokens"], tokens, each["usd"], cost))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("text", [True, False])
def test_the_shared_bills(data, text):
    for case in wire_cases(data, "bills"):
        with record(log := f"{case['name']}.jsonl", text=text):
            play(case["url"], case["request"], case["reply"])
        found = urusilla_core.audit(log)
        assert found["cost"]["total"] == pytest.approx(case["expected_usd"]), case["name"]
        assert found["at_least_because"] == {}


def frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    return struct.pack(">III", 21 + len(payload), 5, 0) + b"heads" + payload + bytes(4)


def test_a_stream_from_bedrock_is_read():
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 700, "output_tokens": 1}}},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "text": "41"},
        },
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 9},
        },
        {"type": "message_stop"},
    ]
    url = "http://127.0.0.1:1/model/anthropic.claude-sonnet-4-5/invoke-with-response-stream"
    body = {"anthropic_version": "1", "max_tokens": 9, "messages": ASKED["messages"]}
    with record("log.jsonl"):
        play(url, body, b"".join(map(frame, events)))
    (line,) = lines()
    usage = line["usage"]["prompt_tokens"], line["usage"]["completion_tokens"]
    assert (usage, line["reply"]["content"]) == ((700, 9), "41")


def searched(kind):
    output = [{"type": kind}] * 2
    usage = {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {}}
    with record("log.jsonl"):
        play(
            "http://127.0.0.1:1/v1/responses",
            {"model": "gpt-5", "input": "Look."},
            {"output": output, "usage": usage},
        )


def test_openais_searches_are_charged():
    searched("web_search_call")
    cost = urusilla_core.audit("log.jsonl")["cost"]
    assert (cost["by_part"]["fees"], cost["total"]) == (0.02, pytest.approx(0.02225))


def timed_out():
    def fail(request):
        raise (httpx.ReadTimeout if b"late" in request.content else httpx.ConnectError)("")

    with record("log.jsonl"), httpx.Client(transport=httpx.MockTransport(fail)) as http:
        play(CHAT, ASKED, ANSWERED)
        for user in ("late", "never reached"):
            with pytest.raises(httpx.TransportError):
                http.post(CHAT, json=ASKED | {"user": user})


def logged(*messages):
    write_log(Path("log.jsonl"), [{"model": "gpt-5", "messages": list(messages)}])


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
GAPS = {
    "unanswered": (timed_out, "1 call timed out"),
    "fee": (lambda: searched("code_interpreter_call"), "no price for a hosted tool"),
    "media": (lambda: logged(said("user", [IMAGE]), said("assistant", "A cat.")), "images"),
    "definitions": (lambda: logged(said("user", "Go."), acting(call("go", {}))), "definitions"),
}


@pytest.mark.parametrize("gap", GAPS)
def test_a_bill_that_cannot_be_whole_says_at_least_and_why(cli, gap):
    write, cause = GAPS[gap]
    write()
    assert urusilla_core.audit("log.jsonl")["at_least_because"] == {gap: 1}
    words = cli("audit", "log.jsonl").words
    assert ("cost at least $" in words, cause in words) == (True, True)


def test_a_bill_without_usage_or_tokenizer_is_an_estimate_and_fetch_is_next(cli, no_tokenizer):
    logged(said("user", "Hello."), said("assistant", "Hi."))
    words = cli("audit", "log.jsonl").words
    assert ("cost an estimated $" in words, words.endswith("urusilla-lab fetch")) == (True, True)


def conversations(path, turns, **options):
    with record(path, **options):
        for number in range(12):
            messages = []
            for turn in range(turns):
                messages += [said("user", f"Parsnip {number % 4}, turn {turn}.")]
                with urusilla_core.agent("buyer" if turn else "greeter"):
                    play(CHAT, ASKED | {"messages": messages}, ANSWERED)
                messages += [said("assistant", "41")]


def test_a_log_without_text_gives_the_bill_the_comparison_and_the_guard(cli):
    conversations("whole.jsonl", 2)
    conversations("bare.jsonl", 2, text=False)
    conversations("longer.jsonl", 3, text=False)
    assert "Parsnip" not in Path("bare.jsonl").read_text()
    whole, bare = map(urusilla_core.audit, ("whole.jsonl", "bare.jsonl"))
    assert (bare["conversations"], bare["models"]) == (12, whole["models"])
    for name in ("buyer", "greeter"):
        assert bare["agents"][name]["cost"]["total"] == pytest.approx(12 * 0.00225)
    assert (
        "Advice on what to change needs text"
        in cli("audit", "bare.jsonl", "--html", "p.html").words
    )
    assert urusilla_core.compare("bare.jsonl", "longer.jsonl")["growth_percent"] == 50
    for later, status in (("whole.jsonl", 0), ("longer.jsonl", 1)):
        assert cli("compare", "bare.jsonl", later, "--max-growth", 5).status == status
    with pytest.raises(InputError, match="recorded without their text"):
        urusilla_core.init("study", from_logs="bare.jsonl")


def test_a_call_with_neither_text_nor_usage_is_estimated_and_never_free():
    with record("log.jsonl", text=False):
        play(CHAT, ASKED | {"messages": [said("user", "word " * 800)]}, ANSWERED | {"usage": None})
    assert urusilla_core.audit("log.jsonl")["cost"]["total"] == pytest.approx(0.00126)


@pytest.fixture
def three_days():
    times = [
        "2026-12-01T23:59:00",
        "2026-12-02T00:00:00",
        "2026-12-02T23:59:00",
        "2026-12-03T08:00",
    ]
    return write_log(Path("log.jsonl"), [ASKED | {"response": ANSWERED, "at": at} for at in times])


@pytest.mark.parametrize(
    ("period", "calls"),
    [
        ({}, {"01": 1, "02": 2, "03": 1}),
        ({"since": "2026-12-02"}, {"02": 2, "03": 1}),
        ({"until": "2026-12-02"}, {"01": 1, "02": 2}),
        ({"since": "2026-12-02T01:00+01:00", "until": "2026-12-02T12:00"}, {"02": 1}),
    ],
)
def test_days_are_selected_and_priced(three_days, period, calls):
    assert urusilla_core.audit(three_days, **period)["by_day"] == {
        f"2026-12-{day}": {"calls": n, "tokens": 1100 * n, "cost": pytest.approx(0.00225 * n)}
        for day, n in calls.items()
    }


def test_the_page_has_each_days_cost(three_days, cli, browse):
    cli("audit", three_days, "--html", "page.html")
    with browse(Path("page.html").resolve()) as page:
        assert "2026-12-02 2 $0.0045" in " ".join(page.inner_text("main").split())


@pytest.mark.parametrize("command", [["audit"], ["compare", "log.jsonl"], ["init", "s", "--from"]])
@pytest.mark.parametrize(
    ("day", "complaint"), [("2027-01-01", "from 2026-12-01 to 2026-12-03"), ("May", "takes a date")]
)
def test_a_period_without_calls_or_sense_is_refused(three_days, cli, command, day, complaint):
    done = cli(*command, three_days, "--since", day)
    assert (done.status, complaint in done.err) == (2, True)


@pytest.mark.parametrize("start", [b"messages,response\n", b'{"messages": "'])
def test_an_endless_line_is_refused(start):
    Path("log.gz").write_bytes(gzip.compress(start) + gzip.compress(b"a" * 2**20) * 2000)
    with pytest.raises(InputError, match="a line or a row of over 32 million"):
        urusilla_core.audit("log.gz")


def test_lists_of_data_that_are_nested_without_end_are_refused():
    Path("log.json").write_text('{"data": [' * 400 + "1" + "]}" * 400)
    # A newer Python has the stack to reach the bottom, and finds no call there.
    with pytest.raises(InputError, match=r"nested too deeply|not a model call"):
        urusilla_core.audit("log.json")
