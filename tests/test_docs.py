"""Follows each page from top to bottom, as a reader would."""

import argparse
import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import urusilla_core
from support import apps
from support.agents import acting, call, run, said
from support.hosted import Hosted
from support.internals import as_if_fetched
from support.provider import Provider
from support.studies import ROOT, always_right, lab_process
from urusilla_core.base import downloads
from urusilla_core.cli.parser import build_parser
from urusilla_core.study.grading import graders
from urusilla_core.study.grading.criteria import Scoring
from urusilla_core.study.settings import tables as study_tables
from urusilla_core.traffic import readers

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
# Each has a test of its own. The tutorial's is in test_install.py.
APART = ("tutorial.md", "policies.md", "compare.md", "contributing.md", "python-api.md")
APP = """
import httpx
for n in range(8):
    messages = [{"role": "user", "content": f"Where is order {n}?"}]
    body = {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": messages}
    httpx.post("ORIGIN/v1/messages", json=body | {"system": "Be brief and exact. " * 300})
"""
MANUAL = "\n".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```', re.MULTILINE)
SETTINGS = [*vars(study_tables).values(), Scoring]
EXAMPLE_URL = "http://127.0.0.1:8000/v1"
# Every `init` must point at our server, even inside an example that goes straight on to run.
PRELUDE = """
import urusilla_core
def init(folder, real=urusilla_core.init):
    path = real(folder)[0]
    path.write_text(path.read_text().replace({example!r}, {url!r}))
urusilla_core.init = init
"""


class Reader:
    def __init__(self, provider, monkeypatch):
        self.provider, self.monkeypatch = provider, monkeypatch
        provider.script = self.answer

    def answer(self, request):
        (plan,) = Path().glob("*/plan.json")
        return always_right(plan.parent)(request)

    def follow(self, page):
        for language, title, text in examples(page):
            if title:
                self.save(Path(title), text)
            else:
                {"sh": self.shell, "python": self.python}[language](text)

    def save(self, path, text):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text.replace(EXAMPLE_URL, self.provider.origin))

    def python(self, source):
        prelude = PRELUDE.format(example=EXAMPLE_URL, url=self.provider.url)
        subprocess.run([sys.executable, "-c", prelude + source], check=True)

    def shell(self, text):
        for line in text.replace("\\\n", "").splitlines():
            match shlex.split(line, comments=True):
                case ["export", assignment]:
                    self.monkeypatch.setenv(*assignment.split("="))
                case ["pip", "install", "./bare" | "./pairs" | "./squeeze" as project]:
                    install = ["uv", "pip", "install", "--no-deps", "--target", "site", project]
                    subprocess.run([sys.executable, "-m", *install], check=True)
                    self.monkeypatch.setenv("PYTHONPATH", "site", os.pathsep)
                case ["printf", *_]:
                    subprocess.run(line, shell=True, check=True)
                case ["urusilla-lab", "fetch"]:
                    assert downloads.CAPSULE.cached.exists()  # so that nothing is downloaded
                    assert downloads.VOCABULARY.cached.exists()
                    self.command("fetch")
                case ["urusilla-lab", *arguments]:
                    self.command(*arguments)
                case [program, *_]:  # run by test_install.py, test_demo.py and CI
                    assert program in ("pip", "make")

    def command(self, *arguments):
        if "CODE" in arguments:
            code = json.loads(Path(arguments[1], "receipt.json").read_text())["approval_code"]
            arguments = [code if each == "CODE" else each for each in arguments]
        done = lab_process(*arguments)
        assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
        if arguments[0] == "init":
            study = Path(arguments[-1], "study.toml")
            self.save(study, study.read_text())


def examples(page):
    return [each for each in BLOCK.findall(page.read_text()) if each[0] not in ("text", "console")]


@pytest.fixture
def claude(monkeypatch):
    """Writes the `app.py` that pages speak of, and serves its model."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)
    with Provider(Hosted()) as server:
        Path("app.py").write_text(APP.replace("ORIGIN", server.origin))
        yield


def as_case(page):
    builds = any("pip install ./" in text for *_, text in examples(page))
    return pytest.param(
        page, id=page.name, marks=[pytest.mark.slow, pytest.mark.downloads] * builds
    )


@pytest.mark.parametrize("page", [as_case(p) for p in PAGES if examples(p) and p.name not in APART])
def test_the_examples_run(page, provider, monkeypatch, claude, request):
    if re.search(r"(?m)^urusilla-lab fetch", page.read_text()):
        as_if_fetched(request.getfixturevalue("data"))
    Reader(provider, monkeypatch).follow(page)
    results = [json.loads(path.read_text()) for path in Path().glob("*/runs/*/result.json")]
    assert sum(result["calls"] for result in results) == len(provider.requests) > 0
    assert {trial["outcome"] for result in results for trial in result["trials"]} == {"success"}
    if page.name == "README.md":
        assert urusilla_core.compare("log.jsonl", "after.jsonl")["saving_percent"] > 50


def test_the_python_examples_run(provider, monkeypatch):
    page = DOCS / "python-api.md"
    assert "assert decode(" in examples(page)[1][2]
    Reader(provider, monkeypatch).follow(page)
    assert len(provider.requests) == 9


def test_the_policy_examples_run(provider, monkeypatch):
    Reader(provider, monkeypatch).follow(DOCS / "policies.md")
    user = {"name": "Ann Lee", "address": "12 Long Street, Lyon", "cards": [{"history": [1, 2]}]}
    messages = [acting(call("get_user", {})), said("tool", json.dumps(user), tool_call_id="c1")]
    sent = str(urusilla_core.Policy.load("policy.toml").apply({"messages": messages}))
    assert ("Ann Lee" in sent, "Lyon" in sent, "history" in sent) == (True, False, False)


def test_the_guard_for_ci_passes_the_same_app_and_fails_a_wordier_one(
    provider, monkeypatch, claude
):
    reader = Reader(provider, monkeypatch)
    reader.command("record", "kept.jsonl", "--", "python", "app.py")
    reader.follow(DOCS / "compare.md")
    Path("now.jsonl").unlink()
    Path("app.py").write_text(Path("app.py").read_text().replace("* 300", "* 400"))
    with pytest.raises(AssertionError, match="status 1"):
        reader.follow(DOCS / "compare.md")


@pytest.mark.slow
@pytest.mark.downloads
def test_the_contributors_transform_reader_and_grader_work(provider, monkeypatch):
    (reader := Reader(provider, monkeypatch)).follow(DOCS / "contributing.md")
    reader.shell("pip install ./squeeze")
    reader.python(
        "body = {'model': 'm', 'messages': [{'role': 'user', 'content': 'a   b'}]}\n"
        "squeezed = urusilla_core.Policy(transforms=['squeeze']).apply(body)\n"
        "assert squeezed['messages'][0]['content'] == 'a b'"
    )

    gateway, brief = (
        runpy.run_path("my_gateway.py")["MyGateway"],
        runpy.run_path("brief.py")["Brief"](),
    )
    monkeypatch.setattr(readers, "_READERS", (gateway, *readers._READERS))
    monkeypatch.setitem(graders.GRADERS, brief.name, brief)
    monkeypatch.setitem(graders.LOG_GRADERS, brief.method, brief)
    logged = (apps.chat(n)["messages"] for n in (1, 2))
    records = [{"sent": {"messages": sent}, "received": reply} for *sent, reply in logged]
    urusilla_core.init("study", from_logs=apps.write_log(Path("log"), records), score="brief")
    provider.script = lambda r: apps.router(r) + " " * 200 * ("customer 2" in r.prompt) + "."
    trials = run("study", provider)["trials"]
    reasons = sorted(str(each["reason"]) for each in trials if each["arm"] == "as-is")
    assert reasons == ["None", "it is too long"]


def test_every_flag_setting_and_public_name_is_documented():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    flags = {flag for each in commands.choices.values() for flag in each._option_string_actions}
    tables = [each for each in SETTINGS if hasattr(each, "__struct_fields__")]
    functions = filter(inspect.isfunction, map(vars(urusilla_core).get, urusilla_core.__all__))
    names = {
        *commands.choices,
        *flags - {"-h", "--help"},
        *(name for table in tables for name in getattr(table, "__annotations__", ())),
        *urusilla_core.__all__,
        *(name for function in functions for name in inspect.signature(function).parameters),
    }
    code = " ".join(re.findall(r"```.+?```|`.+?`", MANUAL, re.DOTALL))
    assert names - set(re.findall(r"[\w-]+", code)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace("-", " ")
