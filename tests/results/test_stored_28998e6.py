"""What commit 28998e6 stored and sent must stay as it was. Never regenerate the fixtures."""

import json
import shutil

import pytest

import urusilla_core
from support import shop
from support.agents import AsLogged, as_reply, support
from support.stored import DELETED_KEYS, fresh_approval_code, holds, receipt_of, resume_with
from support.studies import ADAPTERS, ROOT
from urusilla_core import Policy

FIXTURES = ROOT / "tests/fixtures/28998e6"
CORRECTED = "cache-outside-prompt"
FINISHED = ("finished", CORRECTED)
STUDIES = (*FINISHED, "half-finished")
PRICES = "input=3,cached_input=0.3,cache_write=3.75,output=15"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "stored")


def result_of(study):
    (path,) = (FIXTURES / study).glob("runs/*/result.json")
    return json.loads(path.read_text())


def as_it_answered(request):
    if request.body["messages"][0]["content"] == "Be careless.":
        reply = as_reply({"content": "Your code is ZZ9999."})
    else:
        reply = AsLogged(map(support, range(1, 19)))(request)
    reply.details = {"prompt_tokens_details": {"cached_tokens": 64, "cache_write_tokens": 32}}
    return reply


def advice_today(name):
    """The winner of `finished` leaves something out, and no judge read its prose."""
    advice = result_of(name)["recommendation"]
    if name == "finished":
        advice["action"] = advice["candidates"]["slim"]["standing"] = "switch-with-risk"
        advice["candidates"]["harmful"]["standing"] = "less-safe"  # it made up codes
    return advice


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_run_verifies_and_reports_its_stored_figures(stored, name):
    checked = urusilla_core.verify(stored / name)
    assert (checked["complete"], checked["study_changed"]) == (name in FINISHED, False)
    report, old = urusilla_core.report(stored / name, html="page.html"), result_of(name)
    assert holds(report["recommendation"], advice_today(name))
    for key in (
        "stopping",
        "calls",
        *(() if name == CORRECTED else ("arms", "spend")),
    ):
        assert holds(report[key], old[key]), key


def test_a_study_with_prices_keeps_its_code_and_its_tokens_until_it_is_edited(stored):
    study = stored / CORRECTED
    code = receipt_of(study)["approval_code"]
    assert urusilla_core.preflight(study)["approval_code"] == code
    assert fresh_approval_code(study) != code
    assert json.loads((study / "plan.json").read_text())["rules"]["objective"] == "money"


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_study_pays_nothing_when_run_again(stored, name):
    result, sent = resume_with(as_it_answered, stored / name, "autogen")
    assert sent == []
    assert holds(result["recommendation"], advice_today(name))


def test_a_wrong_price_that_was_stored_is_corrected_and_the_reader_is_told(stored, cli):
    """Prompt 10,000, completion 100, total 18,100, and 8,000 read from the cache."""
    raw = urusilla_core.report(stored / "cache-outside-prompt")["arms"]["raw"]
    assert (raw["cost_per_safe_task"], raw["tokens_per_safe_task"]) == ("0.0339", 18_100)
    assert urusilla_core.verify(stored / CORRECTED)["corrected"] == [
        {"figure": f"arms.{arm}.cost", "was": "0.2598", "now": "0.0678"} for arm in ("raw", "json")
    ]
    for command in ("report", "verify"):
        assert "arms.raw.cost was 0.2598, and is 0.0678" in cli(command, stored / CORRECTED).words


def test_a_half_finished_study_pays_for_the_rest_and_ends_as_an_unbroken_one_did(stored):
    whole = json.loads((stored / "half-finished.whole.json").read_text())
    result, sent = resume_with(as_it_answered, stored / "half-finished", "camel")
    assert (result["complete"], 40 + len(sent)) == (True, whole["calls"])
    assert holds(result["recommendation"], whole["recommendation"])
    assert holds(result["stopping"], whole["stopping"])
    assert urusilla_core.verify(stored / "half-finished")["complete"]


def test_a_stored_study_still_writes_its_policy(stored):
    urusilla_core.report(stored / "finished", policy="policy.toml")
    assert repr(Policy.load("policy.toml")) == repr(Policy.load(stored / "policies/reported.toml"))


def keys(value, path=""):
    """The path of every key. All the items of a list share one path."""
    if isinstance(value, list):
        return {key for each in value for key in keys(each, f"{path}[]")}
    if isinstance(value, dict):
        kept = (key for key in value if key not in DELETED_KEYS)
        return {path}.union(*(keys(value[key], f"{path}.{key}") for key in kept))
    return {path}


def then_and_now(cli, command, framework):
    old = json.loads((FIXTURES / f"recordings/{framework}.{command}.json").read_text())
    done = cli(command, FIXTURES / f"recordings/{framework}.jsonl", "--price", PRICES, "--json")
    return old, json.loads(done.out)


@pytest.mark.parametrize("framework", ADAPTERS)
def test_a_stored_rollout_gives_every_key_of_its_stored_audit(cli, framework, data):
    old, new = then_and_now(cli, "audit", framework)
    assert keys(old) - keys(new) == set()
    for key in ("format", "calls", "conversations", "tokens", "reported", "never_called"):
        assert holds(new[key], old[key]), key
    assert round(new["cost"]["total"], 6) == old["cost"]["total"]  # which was rounded so
    assert new["applied"]["input_tokens_saved"] == old["applied"]["input_tokens_saved"] > 0


@pytest.mark.parametrize("framework", ADAPTERS)
def test_a_stored_rollout_gives_every_key_of_its_stored_comparison(cli, framework, data):
    old, new = then_and_now(cli, "compare", framework)
    assert keys(old) - keys(new) == set()
    for key in (
        "format",
        "verdict",
        "randomised",
    ):
        assert holds(new[key], old[key]), key
    for side in ("before", "after"):
        for key in ("conversations", "calls", "tokens", "cost", "successes", "unknown_outcomes"):
            assert holds(new[side][key], old[side][key]), key


@pytest.mark.filterwarnings("ignore:.* mismatch")
def test_a_rollout_gives_each_conversation_the_side_that_it_had(provider):
    lines = (FIXTURES / "recordings/autogen.jsonl").read_text().splitlines()
    calls = [each for each in map(json.loads, lines) if "messages" in each]
    provider.script, sides = lambda _: "Done.", {}
    for name in {each["conversation"] for each in calls}:
        with urusilla_core.conversation(name):
            shop.serve("autogen", provider.origin, Policy(system="New."), share=0.5)
        sides[name] = "policy" if provider.requests[-1].messages[0][1] == "New." else "unchanged"
    assert sides == {each["conversation"]: each["side"] for each in calls}


@pytest.mark.filterwarnings("ignore:.* mismatch")
@pytest.mark.parametrize("route", shop.ROUTES)
@pytest.mark.parametrize("name", ["formats", "masking", "plugged", "reported"])
def test_a_stored_policy_sends_the_same_bytes(provider, monkeypatch, request, name, route):
    if route == "camel":  # whose own token counter needs the tokenizer
        request.getfixturevalue("data")
    monkeypatch.syspath_prepend(FIXTURES / "site")
    provider.script = shop.clerk
    shop.serve(route, provider.origin, Policy.load(FIXTURES / f"policies/{name}.toml"))
    sent = (FIXTURES / f"sent/{name}.{route}.jsonl").read_bytes().splitlines()
    assert [each.raw for each in provider.requests] == sent
