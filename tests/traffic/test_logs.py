"""The exports of other tools."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import pytest

import urusilla_core
from support.agents import TOOLS, support, tasks_in
from support.apps import chat, write_log
from support.studies import DATA
from urusilla_core import InputError

LOGS = DATA / "logs"
SETTINGS = ("turn_off_message_logging", "store_prompts_in_spend_logs")


def check(path, expected):
    found, yardstick = urusilla_core.audit(path), urusilla_core.audit(LOGS / "chat-reference.jsonl")
    assert (found["calls"], found["conversations"], found["skipped"]) == (expected["calls"], 1, [])
    assert list(found["agents"]) == [expected["agent"] or "(unnamed)"]
    reported = found["reported"]["prompt_tokens"], found["reported"]["cached_tokens"]
    assert reported == (expected["input_tokens"], expected["cached_tokens"])
    wanted = yardstick["tokens"] | ({} if expected["tools"] else {"tools": 0})
    assert found["tokens"] == pytest.approx(wanted, rel=0.2)  # some tools add titles to a schema
    if expected["tools"]:
        assert found["warnings"] == []
        shutil.rmtree("study", ignore_errors=True)
        urusilla_core.init("study", from_logs=path)
        steps = [
            task["expected"].get("tool_calls", [{}])[0].get("name") for task in tasks_in("study")
        ]
        assert set(steps) == {"get_order", "list_refunds", None}
        assert {len(task["tools"]) for task in tasks_in("study")} == {expected["tools"]}


def test_every_sample_gives_its_expected_reading(data, subtests):
    for entry in json.loads((LOGS / "index.json").read_text()):
        path, expected = LOGS / entry["file"], entry["expected"]
        with subtests.test(entry["file"]):
            if "message" in expected:
                setting = next(each for each in SETTINGS if each in expected["message"])
                with pytest.raises(InputError, match=setting):
                    urusilla_core.audit(path)
            else:
                check(path, expected)


NAMED = {"calls": 3, "tools": 2, "agent": "support", "input_tokens": 987, "cached_tokens": 384}


def test_langfuses_langchain_handler_reads_like_the_other_exports(data):
    check(data / "field/langfuse-langchain.otlp.json", NAMED)


def console_spans(name):
    resources = json.loads((LOGS / name).read_text())["resourceSpans"]
    return [
        {
            "name": span["name"],
            "context": {"span_id": span["spanId"]},
            "parent_id": span.get("parentSpanId"),
            "attributes": {a["key"]: next(iter(a["value"].values())) for a in span["attributes"]},
        }
        for resource in resources
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]


@pytest.mark.parametrize(
    "tool", ["langfuse-otel", "openinference", "openllmetry", "agent-framework"]
)
def test_the_same_spans_from_the_console_exporter_in_either_order(data, tool):
    spans = console_spans(f"{tool}.otlp.json")
    for order in (spans, spans[::-1]):
        Path("log").write_text("\n".join(json.dumps(span, indent=4) for span in order))
        check("log", NAMED)


def test_other_layouts_of_the_same_exports(data):
    def lines(name):
        return [json.loads(line) for line in (LOGS / name).read_text().splitlines()]

    rows = json.loads((LOGS / "langfuse-observations.json").read_text())
    check(write_log(Path("log"), [{"data": rows, "meta": {}}]), NAMED)
    check(
        write_log(Path("log"), [row | {"input": json.dumps(row["input"])} for row in rows]), NAMED
    )
    *children, root = lines("langsmith-runs.jsonl")
    check(write_log(Path("log"), [root | {"child_runs": children}]), NAMED)
    check(
        write_log(Path("log"), lines("openai-responses-chained.jsonl")[::-1]),
        NAMED | {"agent": None},
    )
    frame = [
        {
            "name": span["name"],
            "span_kind": span["attributes"].pop("openinference.span.kind"),
            "context.span_id": span["context"]["span_id"],
            "parent_id": span["parent_id"],
            **{f"attributes.{name}": value for name, value in span["attributes"].items()},
        }
        for span in console_spans("openinference.otlp.json")
    ]
    check(write_log(Path("log"), frame), NAMED)


@pytest.mark.parametrize(
    ("tool", "hidden", "setting"),
    [
        ("openinference", "llm.input_messages", "OPENINFERENCE_HIDE_INPUTS"),
        ("openllmetry", "gen_ai.prompt", "TRACELOOP_TRACE_CONTENT"),
        ("agent-framework", "gen_ai.input", "ENABLE_SENSITIVE_DATA"),
        ("langfuse-otel", "langfuse.observation.input", "capture_input"),
    ],
)
def test_spans_without_prompts_name_the_setting(data, tool, hidden, setting):
    spans = console_spans(f"{tool}.otlp.json")
    for span in spans:
        span["attributes"] = {
            k: v for k, v in span["attributes"].items() if not k.startswith(hidden)
        }
    with pytest.raises(InputError, match=setting):
        urusilla_core.audit(write_log(Path("log"), spans))


def billed(prompt, cached=64):
    details = {"prompt_tokens_details": {"cached_tokens": cached}}
    return chat(1) | {"usage": {"prompt_tokens": prompt, "completion_tokens": 2, **details}}


@pytest.mark.parametrize("spell", [int, float, str, lambda count: f"{count}.0"])
def test_counts_as_spreadsheets_write_them_and_a_caches_reads(spell):
    reported = urusilla_core.audit(write_log(Path("log"), [billed(spell(240), spell(64))]))[
        "reported"
    ]
    assert (reported["prompt_tokens"], reported["cached_tokens"]) == (240, 64)
    usage = {"input_tokens": spell(7), "cache_read_input_tokens": spell(200), "output_tokens": 2}
    reported = urusilla_core.audit(write_log(Path("log"), [chat(1) | {"usage": usage}]))["reported"]
    assert (reported["prompt_tokens"], reported["cached_tokens"]) == (207, 200)


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_a_csv_of_calls(spell):
    with Path("log.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [("messages", "tools"), *((spell(support(n)), spell(TOOLS)) for n in (1, 2))]
        csv.writer(file, delimiter=";").writerows(rows)
    assert urusilla_core.audit("log.csv")["calls"] == 6


def test_a_gap_between_our_count_and_the_providers_is_a_warning(data):
    ours = urusilla_core.audit(write_log(Path("log"), [chat(1)]))["input_tokens"]
    assert urusilla_core.audit(write_log(Path("log"), [billed(ours + 30)]))["warnings"] == []
    (warning,) = urusilla_core.audit(write_log(Path("log"), [billed(2 * ours)]))["warnings"]
    assert "The log lacks something" in warning


def test_a_copy_of_a_log_is_counted_once_and_a_repeated_call_twice():
    records = [chat(1), chat(1), {"messages": support(2)}]
    write_log(Path("a.jsonl"), records)
    Path("b.gz").write_bytes(gzip.compress(json.dumps([*records, chat(3)], indent=1).encode()))
    assert urusilla_core.audit("a.jsonl")["calls"] == 5
    both = urusilla_core.audit("a.jsonl", "b.gz")
    assert (both["calls"], "Skipped 5 x a copy" in both["skipped"][0]) == (6, True)


def test_an_unknown_shape_is_named_and_no_name_forges_a_line(cli):
    write_log(Path("log"), [{"prompt": "Hi", "completion\nForged": "Hello"}])
    refusal = cli("audit", "log").err
    assert "the keys: prompt, completion\\nForged" in refusal
    assert '{"messages": [' in refusal
    write_log(Path("log"), [chat(1) | {"agent": "a\nForged"}])
    for command in (
        ["audit", "log", "--details"],
        ["init", "study", "--from", "log", "--agent", "x"],
    ):
        done = cli(*command)
        assert "a\\nForged" in done.out + done.err


def rows_of(name):
    text = (LOGS / name).read_text()
    return json.loads(text) if name.endswith("json") else list(map(json.loads, text.splitlines()))


@pytest.mark.parametrize(
    "spell",
    [
        lambda rows: f"[{(',' + chr(10)).join(map(json.dumps, rows))}]",
        lambda rows: json.dumps(rows, indent=0),
        lambda rows: json.dumps({"data": rows, "error": None}),
    ],
)
def test_a_list_of_records_in_any_layout(data, spell):
    Path("log.json").write_text(spell(rows_of("helicone-requests.jsonl")))
    found = urusilla_core.audit("log.json")
    assert (found["calls"], found["skipped"]) == (3, [])


def test_calls_that_failed_are_not_billed(data):
    chats, runs = rows_of("chat-reference.jsonl"), rows_of("langsmith-runs.jsonl")
    run = next(each for each in runs if each["run_type"] == "llm")
    counts = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens", "outputs"))
    for rows in (
        [*chats, chats[0] | {"response": {"error": {"code": 429}}, "usage": None}],
        [*runs, run | counts | {"id": "other", "status": "error"}],
    ):
        found = urusilla_core.audit(write_log(Path("log.jsonl"), rows))
        assert (found["calls"], "a call that failed" in found["skipped"][0]) == (3, True)


def test_a_span_keeps_its_outcome_while_it_waits_for_its_parent(data):
    rows = rows_of("langfuse-observations.json")
    calls = [row | {"success": True} for row in rows if row["type"] == "GENERATION"]
    log = write_log(Path("log.jsonl"), [*calls, *(r for r in rows if r["type"] != "GENERATION")])
    assert urusilla_core.compare(log, log)["before"]["successes"] == 1


def test_equal_calls_with_other_ids_are_no_copies():
    call = {"messages": support(1)[:2], "response": "Hello."}
    logs = [write_log(Path(name), [call | {"conversation_id": name}]) for name in ("a", "b")]
    assert urusilla_core.audit(*logs)["calls"] == 2
