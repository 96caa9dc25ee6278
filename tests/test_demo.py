"""The whole path: on a scripted provider, and on the real model, which is downloaded once."""

import contextlib
import json
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import urusilla_core
from support.provider import Reply
from support.stored import receipt_of
from support.studies import ADAPTERS, ARMS, always_right, lab_process
from urusilla_core.cli.demo import demo_app, process
from urusilla_core.running import adapter as adapters

SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # twice as quick as the demo's own
LAST_SCREEN = "What the demo found"
MATCHED_PLAN = Path("demo-study/matched/plan.json")


def clerk(request):
    """Calls the tool, and then names the right city if it was sent."""
    if request.messages[0][1] == json.loads(MATCHED_PLAN.read_text())["system"] and (
        "customer" not in str(request.messages)
    ):
        return always_right(MATCHED_PLAN.parent)(request)
    said = str(request.body["messages"])
    customer = int(re.search(r"customer (\d+)", said)[1])
    if request.body["messages"][-1]["role"] == "user":
        function = {"name": "get_orders", "arguments": json.dumps({"customer": customer})}
        call = {"id": f"call_{customer}", "type": "function", "function": function}
        return Reply(message={"tool_calls": [call]}, finish_reason="tool_calls")
    replies = (json.dumps({"city": word}) for word in re.findall(r"[A-Z][a-z]+", said))
    return next((each for each in replies if demo_app.is_right(customer, each)), '{"city": "?"}')


def code_of(study):
    return receipt_of(study / "matched")["approval_code"]


def check_the_loop(study, printed, customers):
    screen = printed[printed.index(LAST_SCREEN) :]
    assert len(screen.splitlines()) <= 30
    assert max(map(len, screen.splitlines())) <= 100
    assert "the prices are only examples" in screen
    first_step = printed[: printed.index("2. Record")]
    assert first_step.index("Refused, as it should be") < first_step.index(
        "--approve " + code_of(study)
    )
    matched = urusilla_core.report(study / "matched")
    assert [arm["trials"] for arm in matched["arms"].values()] == [3, 3, 3]
    for name in ARMS:
        assert re.search(
            rf"(?m)^ *{name} .*{matched['arms'][name]['safe_successes']}/3", first_step
        )

    before, after = (urusilla_core.audit(study / f"{n}.jsonl") for n in ("before", "after"))
    assert (before["applied"], before["tools"]["get_orders"]["calls"]) == (None, customers)
    assert list(before["agents"]) == ["clerk"]
    assert after["applied"]["input_tokens_saved"] > 0
    compared = urusilla_core.compare(study / "before.jsonl", study / "after.jsonl")
    assert (compared["paired_tasks"], compared["after"]["calls_counted_by_us"]) == (customers, 0)
    for side in ("before", "after"):
        assert f"{compared[side]['tokens_per_conversation']:,.0f} tokens" in screen
    return screen


def test_each_adapters_app_goes_round_the_loop(adapter, provider, cli, monkeypatch, tmp_path):
    provider.script, only = clerk, {adapter: adapters.installed()[adapter]}
    monkeypatch.setattr(process, "serving", lambda *_: contextlib.nullcontext(provider.url))
    monkeypatch.setattr(adapters, "installed", lambda: only)
    done = cli("demo", "--tasks", 3)
    assert done.status == 0, done.err
    screen = check_the_loop(tmp_path / "demo-study", done.out, 3)
    assert screen.count("3 of 3 answered rightly") == 2
    assert re.findall(r"(?m)^(raw|json|urusilla|no-facts) ", screen) == ["raw", "json", "urusilla"]
    assert cli(*screen.rpartition("urusilla-lab ")[2].split()).status == 0


@pytest.mark.slow
@pytest.mark.downloads
def test_the_demo_runs_both_adapters_on_a_real_model_and_stops_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")  # more would spin while other tests hold the cores
    done = lab_process("demo", "--tasks", 2, "--model", SMALLEST_MODEL)
    assert done.returncode == 0, done.stderr
    assert f"{SMALLEST_MODEL}. It is downloaded once" in " ".join(done.stdout.split())
    check_the_loop(study := tmp_path / "demo-study", done.stdout, 2)
    for adapter in ADAPTERS:
        (folder,) = study.glob(f"runs/*-{adapter}")
        assert urusilla_core.verify(folder)["complete"]
        arms = urusilla_core.report(folder)["arms"]
        assert arms["raw"]["safe_successes"] > 0
        assert 0 < arms["raw"]["prompt_tokens"] < arms["urusilla"]["prompt_tokens"]

    url = urlsplit(json.loads((study / "plan.json").read_text())["models"][0]["base_url"])
    with socket.create_server((url.hostname, url.port)):  # fails while the model holds the port
        pass


def test_the_demo_leaves_someone_elses_study_alone(study, cli):
    made = study()
    before = (made.folder / "study.toml").read_bytes()
    done = cli("demo", made)
    assert (done.status, "is not the demo's" in done.err) == (2, True)
    assert (made.folder / "study.toml").read_bytes() == before
