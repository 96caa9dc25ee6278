"""The providers' replies, tasks and task files in the shared folder `field`."""

import json
import time
from decimal import Decimal
from pathlib import Path

import pytest

import urusilla_core
from support import clients
from support.provider import Reply
from urusilla_core import InputError, RunStopped


def total(result, *path):
    def at(value):
        for key in path:
            value = value[key]
        return Decimal(value)

    return sum(map(at, result["arms"].values()))


def succeeds(count):
    return lambda result, _: total(result, "safe_successes") == count


def stops(words):
    return lambda result, stop: (
        words in stop and not any(a["failures"] for a in result["arms"].values())
    )


def costs(amount):
    return lambda result, _: total(result, "cost") == Decimal(amount)


def reasons(count):
    return lambda result, _: total(result, "ledger", "hidden_reasoning_billed") == count


ALL_RIGHT = """wait-groq-498 in200-deepseek-resource free-groq-json-failed text-gemma-thought
text-harmony text-narrow-nbsp text-letter-case text-trailing-period file-toon-number-as-text
schema-pydantic client-camel-thinking client-autogen-effort client-anthropic-schema
client-anthropic-32k install-anthropic2-autogen install-anthropic2-camel"""
RIGHT_RESULTS = {
    **dict.fromkeys(ALL_RIGHT.split(), succeeds(3)),
    **dict.fromkeys(
        ["file-inspect-messages", "file-mmlu-no-header"],
        lambda r, _: r["trials"][0]["outcome"] == "success",
    ),
    "stop-claude-temperature": stops("Remove `temperature`"),
    "stop-no-system-role": stops('system = ""'),
    "quota-gemini-daily": stops("Quota is used up"),
    "quota-anthropic-400": stops("usage limits"),
    "quota-anthropic-429": stops("Monthly cap"),
    "quota-burns-50": stops("usage limits"),
    "schema-advice": stops("constrained_output"),
    "wait-gemini-retrydelay": lambda r, _: (r["calls"], total(r, "safe_successes")) == (13, 12),
    "in200-openrouter-429": lambda r, _: (
        (total(r, "safe_successes"), total(r, "unknown_calls")) == (3, 0)
    ),
    "one-together-403": succeeds(9),
    "one-groq-413": lambda r, _: (
        "rate limit" in r["flags"][0]
        and r["comparisons"]["urusilla_vs_raw"]["verdict"] == "inconclusive"
    ),
    "free-openai-400-length": lambda r, _: total(r, "unknown_calls") == 1,
    "usage-cache-write": costs("0.001155"),
    "usage-moonshot-cached": costs("0.00039"),
    "usage-sglang-reasoning": reasons(120),
    "usage-anthropic-thinking": reasons(120),
    "usage-openrouter-cost": lambda r, _: "0.00186" in r["flags"][0],
    "text-in-reasoning-field": lambda r, _: "reasoning field" in r["trials"][0]["reason"],
    "file-any-of-targets": lambda r, _: "any_of" in str(urusilla_core.preflight(".")["warnings"]),
    "client-camel-gemini": lambda r, _: r["complete"] and not total(r, "unknown_calls"),
    "set-json-object": 'constrained_output = "json"',
}


@pytest.fixture(scope="session")
def cases(data):
    found = {
        each["id"]: each for each in json.loads((data / "field/provider-cases.json").read_text())
    }
    assert found.keys() == RIGHT_RESULTS.keys()
    return found


def replaying(rules):
    started = []

    def script(request):
        started.append(time.monotonic())
        for rule in rules:
            when = rule.get("when", {})
            first, last = when.get("calls", (1, None))
            is_due = first <= request.number <= (last or request.number)
            # The case's own clock runs ten times as fast here, and its delays likewise.
            is_early = 10 * (started[-1] - started[0]) < when.get("seconds", float("inf"))
            if is_due and is_early and when.get("prompt_has", "") in request.prompt:
                return Reply(
                    status=rule["status"],
                    body=json.loads(json.dumps(rule["body"]).replace("20s", "2s")),
                )
        raise AssertionError("no rule matches")

    return script


@pytest.mark.parametrize("name", RIGHT_RESULTS)
def test_provider_cases(cases, provider, adapter, name, monkeypatch):
    case, is_right = cases[name], RIGHT_RESULTS[name]
    monkeypatch.setenv("CASE_KEY", clients.KEY)
    Path("study.toml").write_text(case["study_toml"].replace("PORT", str(provider.server_port)))
    Path(case["task_file"]["name"]).write_text(case["task_file"]["text"])
    provider.script = replaying(case["replies"])
    if isinstance(is_right, str):
        with pytest.raises(InputError, match=is_right):
            urusilla_core.preflight(".")
        return

    def factory(settings):
        kind = case["client"].partition("_")[2]
        kind = "openai" if (adapter, kind) == ("autogen", "gemini") else kind
        sampling = {name: settings.parameters.get(name) for name in ("temperature", "max_tokens")}
        return clients.build(adapter, kind, provider.origin, settings.model, **sampling)

    def run():
        code = urusilla_core.preflight(".")["approval_code"]
        return urusilla_core.run_sync(
            ".", adapter=adapter, approve=code, client=factory if "client" in case else None
        )

    try:
        result, stop = run(), ""
    except RunStopped as stopped:
        result, stop = urusilla_core.report("."), str(stopped)
    assert is_right(result, stop), (stop, result["trials"])
    if case.get("resume") == "healthy":
        provider.script = replaying(case["replies"][-1:])
        assert total(run(), "safe_successes") == result["progress"]["trials_planned"]


def test_fairness_cases(data, study):
    verdicts = {}
    for case in json.loads((data / "field/fairness-cases.json").read_text()):
        try:
            warnings = study([case["task"]]).preflight()["warnings"]
            verdicts[case["id"]] = case["fair"] or "may be unfair" in str(warnings)
        except InputError:
            verdicts[case["id"]] = not case["fair"]
    assert [name for name, is_right in verdicts.items() if not is_right] == []


TWO = [({"answer": 11}, "north 4, south 7"), ({"answer": 12}, "north 5, south 7")]
QUESTION = {"instruction": "input", "expected": "target"}
# The mapping, then each task's answer and some of its message, or the words of the refusal.
TASK_FILES = {
    **dict.fromkeys(["t.xlsx", "t.parquet", "t.jsonl.gz", "pandas_default.json"], ({}, TWO)),
    "pandas_dict.csv": ({}, [({"answer": [2, 4]}, '{"n":[1,2,4],"ok":true}')]),
    "hf_list.csv": ({}, r"line 2: the answer '\[2 4\]' looks like data"),
    "hf_mmlu.jsonl": (
        {"instruction": "question", "expected": "answer"},
        [({"answer": "B"}, "B. Paris"), ({"answer": "C"}, "C. 4")],
    ),
    "inspect_mc.jsonl": (QUESTION, [({"answer": "B"}, "B. Paris"), ({"answer": "A"}, "A. Lima")]),
    "inspect_multi.jsonl": (
        QUESTION | {"any_of": True},
        [({"answer": "Washington"}, "US"), ({"answer": "Lima"}, "Peru")],
    ),
    "promptfoo.csv": (
        {"instruction": "question"},
        "line 2: the assertion 'contains' cannot be scored",
    ),
    "oai_item.jsonl": (
        {"instruction": "item.ticket_text", "expected": "item.correct_label"},
        [({"answer": "Hardware"}, "Monitor")] * 2,
    ),
    "chat.jsonl": ({}, [({"answer": "Paris"}, "France")] * 2),
    "nan.csv": ({}, '"#N/A" at .*line 3; "NaN" at .*line 4'),
}


@pytest.mark.parametrize("name", TASK_FILES)
def test_task_files(data, study, name):
    assert {path.name for path in (data / "field/task-files").iterdir()} == TASK_FILES.keys()
    columns, wanted = TASK_FILES[name]
    made = study(str(data / "field/task-files" / name), columns=columns)
    if isinstance(wanted, str):
        with pytest.raises(InputError, match=wanted):
            made.preflight()
        return
    made.preflight()
    for task, (answer, words) in zip(made.plan["tasks"], wanted, strict=True):
        (turn,) = task["turns"]
        assert (turn["expected"], words in turn["messages"]["json"]) == (answer, True)
