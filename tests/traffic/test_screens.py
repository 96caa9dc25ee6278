"""The first screens of the five commands, and their next commands."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import urusilla_core
from support.agents import AIRLINE, AIRLINE_TOOLS, AsLogged, acting, call, said
from support.airline import PRICES
from support.apps import write_log
from support.ledger import billed, lookups, team, with_clock
from urusilla_core import Policy

pytestmark = pytest.mark.usefixtures("data")


def airline():
    records = [each for each in json.loads(AIRLINE.read_text()) if each["task_id"] < 8]
    write_log(Path("a.jsonl"), [each for each in records if each["trial"] == 0])
    write_log(Path("b.jsonl"), [each for each in records if each["trial"] == 1])
    shutil.copy(AIRLINE_TOOLS, "t.json")


def teams():
    team("a.jsonl")
    team("b.jsonl", policy=Policy(model="gpt-5-mini"))


def troubled():
    """Everything that an audit has to say at once."""
    log, _ = team("a.jsonl")
    bodies = [*lookups("claude-sonnet-4-5"), *lookups("gpt-5", system=with_clock())]
    more, _ = billed([(body["model"], body) for body in bodies], "b.jsonl")
    records = [json.loads(line) for line in (log.read_text() + more.read_text()).splitlines()]
    for model in ("house-llm-one", "house-llm-two", "house-llm-three", "house-llm-four"):
        asked = {"model": model, "messages": [said("user", model)]}
        records += [asked | {"response": acting(call("find", {}))}, asked | {"response": None}]
    write_log(log, [*records, "torn"])
    Path("mine.toml").write_text('keep_results = 2\ndrop_tools = ["none"]')


@pytest.mark.parametrize(
    ("logs", "command", "next_words"),
    [
        (airline, "audit a.jsonl", "audit a.jsonl --tools tools.json"),
        (airline, "audit a.jsonl --tools t.json", "audit a.jsonl --tools t.json --price input="),
        (airline, f"audit a.jsonl --tools t.json --price {PRICES}", "init my-study --from"),
        (airline, f"compare a.jsonl b.jsonl --tools t.json --price {PRICES} --margin 5", "compare"),
        (teams, "audit a.jsonl", "init my-study --from a.jsonl"),
        (teams, "compare a.jsonl b.jsonl", ""),
        (teams, f"compare a.jsonl b.jsonl --price {PRICES}", "compare a.jsonl b.jsonl"),
        (troubled, "audit a.jsonl --policy mine.toml", "audit a.jsonl --policy mine.toml --write"),
    ],
)
def test_one_screen_ends_in_a_command_that_works(cli, browse, logs, command, next_words):
    logs()
    lines = cli(*command.split(), "--html", "page.html").out.splitlines()
    step = json.loads(cli(*command.split(), "--json").out)["next_command"]
    assert step.startswith(f"urusilla-lab {next_words}")
    assert lines[-1].endswith(step)
    # A command is left whole, to be copied, and the terminal wraps it.
    assert len(lines) + len(lines[-1]) // 100 <= 30
    assert max(map(len, lines[:-1])) <= 100
    with browse(Path("page.html").resolve()) as page:
        assert page.inner_text(".next code:last-child") == step
    given, kept = command.split()[1:], shlex.split(step)
    if logs is not teams or PRICES not in given:  # whose one price is what hides the answer
        assert set(given) - {"b.jsonl", "a.jsonl"} <= set(kept)
    shutil.copy(AIRLINE_TOOLS, "tools.json")
    done = cli(*kept[1:])
    assert done.status == 0, done.err


@pytest.mark.parametrize(
    ("logs", "flags"),
    [
        (airline, f"--tools t.json --price {PRICES}"),
        (teams, ""),
        (teams, "--try-model gpt-5-nano"),
    ],
)
def test_a_study_has_one_screen_at_each_step(cli, provider, synthetic, browse, logs, flags):
    def screen(*command):
        done = cli(*command)
        assert done.status == 0, done.err
        *lines, last = done.out.splitlines()
        assert len(lines) + 1 + len(last) // 100 <= 30
        assert max(map(len, lines)) <= 100
        return done.words, shlex.split(last.rpartition("urusilla-lab ")[2])

    logs()
    cli("init", "study", "--from", "a.jsonl", "--tasks", 20, *flags.split())
    settings = Path("study/study.toml")
    text = re.sub(r"(?m)^base_url = .*", f'base_url = "{provider.url}"', settings.read_text())
    settings.write_text(re.sub(r"(?m)^api(_key_env)? = .*", "", text))
    provider.script = AsLogged(each["traj"] for each in json.loads(AIRLINE.read_text()))
    if logs is teams:
        provider.script = lambda request: "First look, and then answer."

    shown, run = screen("preflight", "study")
    plan = urusilla_core.preflight("study")
    for fact in (provider.url, f"{plan['max_calls']:,}", "$", "no tool can run"):
        assert fact in shown.lower()
    run[run.index("--adapter") + 1] = "synthetic"
    shown, step = screen(*run)
    assert screen("report", "study") == (shown, step)
    cli("report", "study", "--html", "page.html")
    with browse(Path("page.html").resolve()) as page:
        assert shlex.split(page.inner_text(".next code:last-child"))[1:] == step
