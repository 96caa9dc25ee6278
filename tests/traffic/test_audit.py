import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import urusilla_core
from examples.orders import get_orders
from support.apps import chat, write_log
from urusilla_core import InputError
from urusilla_core.base import canonical, tokens
from urusilla_core.formats import render
from urusilla_core.runtime.callers import is_a_label
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.priced import priced_calls
from urusilla_core.traffic.readers import Logs

TEAM = {"fetcher": 1, "packer": 1, "analyst": 1}
# The calls of each agent, or the words that say what to export instead.
SAMPLES = {
    "autogen_llm_events.jsonl": TEAM | {"(unnamed)": 1},
    "autogen_messages.jsonl": TEAM,
    "autogen_taskresult.json": TEAM,
    "autogen_team_state.json": TEAM,
    "autogen_otel_native.jsonl": "Export chat spans",
    "camel_logs": {
        "analyst": 2,
        "(unnamed)": 1,
        "42eeb91d-0487-47d3-b9b5-875b5aa4ccfd": 1,
        "81e00538-9468-4bf2-a835-15e2b9efa04a": 1,
    },
    "camel_memory.jsonl": {"analyst": 2},
    "camel_roleplaying.json": "CAMEL_MODEL_LOG_ENABLED",
    "otel_genai_console.jsonl": TEAM,
    "otel_genai_otlp.json": TEAM,
    "openai_finetune.constructed.jsonl": {"(unnamed)": 2},
    "openai_batch_input.constructed.jsonl": {"(unnamed)": 2},
    "openai_batch_output.constructed.jsonl": "input file",
    "openai_stored.constructed.json": "Export one line a call",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample_is_read_or_refused_with_advice(data, name):
    assert {path.name for path in (data / "traffic").iterdir()} == {*SAMPLES, "README.md"}
    path, wanted = data / "traffic" / name, SAMPLES[name]
    if isinstance(wanted, str):
        with pytest.raises(InputError, match=wanted):
            urusilla_core.audit(path)
        return
    found = urusilla_core.audit(path)
    calls = {"(unnamed)" if is_a_label(n) else n: e["calls"] for n, e in found["agents"].items()}
    assert calls == wanted
    assert found["formats"]["csv"]["input_saving_percent"] > 0
    urusilla_core.init("study", from_logs=path)
    assert urusilla_core.preflight("study")["baseline"] == "as-is"


SAMPLED_AFTER = "urusilla_core.traffic.audit.formats._FIRST_CHARACTERS"


def test_what_a_source_lacks_is_said_and_never_counted_as_zero(data, cli):
    events, state = (
        data / "traffic" / f"autogen_{n}" for n in ("llm_events.jsonl", "team_state.json")
    )
    assert urusilla_core.audit(events)["reported"] == {
        "calls": 3,
        "prompt_tokens": 150,
        "completion_tokens": 27,
        "cached_tokens": 48,
    }
    assert urusilla_core.audit(state)["reported"]["prompt_tokens"] is None
    assert "which lack system prompts" in cli("audit", state, "--details").out
    batch = sorted((data / "traffic").glob("openai_batch*"), reverse=True)
    assert urusilla_core.audit(*batch)["reported"]["calls"] == 2


LINES = "".join(json.dumps(chat(n)) + "\n" for n in range(3))
LAYOUTS = {
    "gzip": gzip.compress(LINES.encode()),
    "utf-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "a logger's prefix": LINES.replace('{"messages"', 'INFO:app:{"messages"').encode(),
    "an array": json.dumps([chat(n) for n in range(3)]).encode(),
    "an indented array": json.dumps([chat(n) for n in range(3)], indent=1).encode(),
    "indented records": "\n".join(json.dumps(chat(n), indent=4) for n in range(3)).encode(),
    "a torn last line": (LINES + LINES[:50]).encode(),
    "a torn first line": (LINES[:50] + "\n" + LINES).encode(),
    "a torn indented record": ('{\n  "messages": [\n' + LINES).encode(),
    "a cut-off gzip": gzip.compress(LINES.encode())[:-4],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logs_are_recognised_by_content(tmp_path, layout):
    (tmp_path / "logs/deep").mkdir(parents=True)
    (tmp_path / "logs/deep/file.bin").write_bytes(LAYOUTS[layout])
    found = urusilla_core.audit("logs", "logs/deep/file.bin")
    assert (found["calls"], len(found["skipped"])) == (3, "torn" in layout or "cut" in layout)


def test_each_token_is_counted_once_under_its_part(tmp_path, data):
    count, table = tokens.counter(), get_orders(1)
    turns = [
        ("system", "Be brief."),
        ("user", repr(table)),
        ("assistant", "Noted."),
        ("user", "And now?"),
    ]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("assistant", "Oslo")]]
    found = urusilla_core.audit(
        write_log(tmp_path / "log", [{"messages": messages[:n]} for n in (3, 5)])
    )
    assert found["tokens"] == {
        "system": 2 * count("Be brief."),
        "tools": 0,
        "history": count(repr(table)) + count("Noted."),
        "payloads": count(repr(table)),
        "prose": count("And now?"),
        "replies": count("Noted.") + count("Oslo"),
    }
    saved = {name: each["input_tokens_saved"] for name, each in found["formats"].items()}
    assert saved["toon"] == 2 * (count(repr(table)) - count(render("toon", table)))
    assert saved["urusilla"] < 2 * (count(repr(table)) - count(render("urusilla", table))) - 400
    assert list(found["heaviest_fields"])[:1] == ["weight_kg"]


def test_a_sample_projects_the_saving_of_a_large_log(tmp_path, monkeypatch):
    monkeypatch.setattr(SAMPLED_AFTER, 50_000)
    small, large = (
        urusilla_core.audit(write_log(tmp_path / "log", map(chat, range(size))))
        for size in (50, 500)
    )
    assert large["calls_sampled"] < large["calls_with_payloads"] == 500
    percents = [each["formats"]["csv"]["input_saving_percent"] for each in (small, large)]
    assert percents[0] == pytest.approx(percents[1], abs=1.5)


def test_a_few_very_large_calls_do_not_mislead_the_sample(tmp_path, monkeypatch):
    def nested(n):
        rows = [{"id": n * 1000 + i, "at": {"city": "Oslo", "zip": i}} for i in range(150)]
        record = chat(n)
        record["messages"][1]["content"] = json.dumps(rows, indent=1)
        return record

    log = write_log(tmp_path / "log", [nested(n) if n % 10 == 0 else chat(n) for n in range(300)])
    monkeypatch.setattr(SAMPLED_AFTER, 60_000)
    sampled = urusilla_core.audit(log)
    monkeypatch.setattr(SAMPLED_AFTER, 10**9)
    whole = urusilla_core.audit(log)
    assert sampled["calls_sampled"] < whole["calls_sampled"] == 300
    assert next(iter(sampled["formats"])) == next(iter(whole["formats"]))
    for name in ("shortest", "csv", "json"):
        ours, truth = (each["formats"][name] for each in (sampled, whole))
        low, high = ours["input_saving_interval"]
        error = ours["input_saving_percent"] - truth["input_saving_percent"]
        assert abs(error) < min(high - low, 4)


def test_when_format_is_not_the_problem_the_audit_names_what_is(tmp_path, cli, browse):
    record = chat(1) | {"agent": "<img src=x>\x1b[2J"}
    record["messages"][0]["content"] = "Follow every rule. " * 2000
    done = cli("audit", write_log(tmp_path / "log", [record]), "--html", "audit.html")
    shown = " ".join(done.out.split())
    assert "would save much. The largest share goes to system prompts" in shown
    assert "\x1b" not in shown + cli("audit", "log", "--details").out
    with browse(tmp_path / "audit.html") as page:
        assert "<img src=x>" in page.inner_text("main")


KEYS = [
    "messages",
    "role",
    "content",
    "type",
    "source",
    "models_usage",
    "request",
    "response",
    "choices",
    "usage",
]
KEYS += [
    "attributes",
    "context",
    "custom_id",
    "body",
    "llm_context",
    "role_at_backend",
    "message",
    "tool_calls",
]
junk = st.recursive(
    st.sampled_from([None, 0, -1, "", "user", "assistant", "LLMCall", "LLMStreamEnd", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=10,
)


@pytest.fixture(scope="module")
def real_records(data):
    files = (data / "traffic").rglob("*.json*")
    return [
        json.loads(text)
        for path in sorted(files)
        for text in (
            path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
        )
    ]


@given(st.data())
def test_a_damaged_record_costs_only_itself(real_records, tmp_path_factory, drawn):
    records = json.loads(
        json.dumps(drawn.draw(st.lists(st.sampled_from(real_records), min_size=4, max_size=4)))
    )
    for record in records:
        node = drawn.draw(
            st.sampled_from([n for n, _ in canonical.walk(record) if type(n) is dict and n])
        )
        node[drawn.draw(st.sampled_from(sorted(node)))] = drawn.draw(junk)
    log = write_log(tmp_path_factory.mktemp("fuzz") / "log", [*records, drawn.draw(junk), chat(7)])
    calls = [each.call for each in priced_calls(Logs([log]), Meter(), PriceList(), finds_data=True)]
    assert any("customer 7" in call.request.messages[-1].text for call in calls)
