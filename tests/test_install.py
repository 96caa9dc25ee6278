"""Each package, installed alone and outside the checkout, in the ways that the docs give."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import urusilla_core
from support.apps import router
from support.internals import as_if_fetched
from support.studies import ADAPTERS, ROOT, always_right, lookups
from urusilla_core.formats import registry

pytestmark = [pytest.mark.slow, pytest.mark.downloads]
FRAMEWORKS = {"autogen": "autogen_core", "camel": "camel"}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments):
    return call(sys.executable, "-m", "uv", "--no-config", *arguments)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "packages", folder / "packages")
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        call(*git, *arguments)
    return folder


@pytest.fixture(scope="module")
def wheels(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for package in (clone / "packages").iterdir():
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, package)
    return folder


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    return tmp_path_factory.mktemp("environments")


@pytest.fixture
def install(environments, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def into_environment(name, *requirements):
        """Leaves only what these need. Others' packages stay, so that they are compiled once."""
        python = environments / name / "bin/python"
        if not python.exists():
            uv("venv", "--python", sys.executable, environments / name)
        afresh = [f"--reinstall-package=urusilla-{each}" for each in ("core", *ADAPTERS)]
        options = ("--python", python, "--exact", *afresh, "-c", ROOT / "constraints.txt")
        uv("pip", "install", *options, *requirements)
        return python.parent

    return into_environment


def frameworks_in(programs):
    probe = (
        f"from importlib.util import find_spec; print(*filter(find_spec, {[*FRAMEWORKS.values()]}))"
    )
    return call(programs / "python", "-c", probe).split()


@pytest.mark.parametrize(("name", "source"), [("autogen", "wheels"), ("camel", "git")])
def test_one_adapter_runs_a_study_and_follows_the_tutorial(
    name, source, clone, wheels, install, study, provider, request
):
    packages = ("core", name)
    url = f"git+file://localhost{clone}#subdirectory=packages"
    requirements = {
        "wheels": [next(wheels.glob(f"urusilla_{each}-*.whl")) for each in packages],
        "git": [f"urusilla-{each} @ {url}/urusilla-{each}" for each in packages],
    }
    programs = install(name, *requirements[source])
    assert frameworks_in(programs) == [FRAMEWORKS[name]]

    made = study()
    code = made.preflight()["approval_code"]  # made here, and good in the other environment
    run = ["run", made, "--adapter", name, "--approve", code, "--json"]
    result = json.loads(call(programs / "urusilla-lab", *run))
    assert [arm["safe_successes"] for arm in result["arms"].values()] == [2, 2, 2]
    assert sum(arm["total_tokens"] for arm in result["arms"].values()) == provider.billed()
    if name == "camel":  # whose own token counter needs the tokenizer
        request.getfixturevalue("data")
    follow_the_tutorial(name, programs, provider)


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_readme_takes_gsm8k_to_a_lab_record_in_one_run(name, clone, install, provider, data):
    programs, said = install(name, f"{clone}[{name}]"), ""
    assert frameworks_in(programs) == [FRAMEWORKS[name]]
    as_if_fetched(data)
    provider.script = lambda request: always_right("my-study")(request)
    text = (ROOT / "README.md").read_text().replace("http://127.0.0.1:8000/v1", provider.url)
    text = text[text.index("## Concise") : text.index("## Record")].replace("autogen", name)
    for title, block in re.findall(r'(?s)```\w+(?: title="(.+?)")?\n(.*?)```', text):
        if title:
            rows = (data / "tasks/gsm8k-first-30.jsonl").read_text()
            Path(title).write_text(rows if title.endswith(".jsonl") else block)
        for line in re.findall(r"(?m)^urusilla-lab .*", block):
            if "CODE" in line:
                line = line.replace("CODE", re.findall(r"Approval code: (\w+)", said)[-1])
            said += call(programs / "urusilla-lab", *shlex.split(line, comments=True)[1:])
    assert len(provider.requests) == 90
    assert urusilla_core.report("my-study")["recommendation"]["action"] == "keep"
    assert "agent-result" in urusilla_core.validate("record.json")


def follow_the_tutorial(name, programs, provider):
    provider.script, said = router, ""
    shutil.copytree(ROOT / "examples", "examples")
    text = (ROOT / "docs/tutorial.md").read_text().replace("http://127.0.0.1:8000/v1", provider.url)
    if name == "camel":
        text = text.replace("autogen", "camel").replace("SelectorGroupChatManager", "manager")
    for line in "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).splitlines():
        if "CODE" in line:
            line = line.replace("CODE", re.findall(r"Approval code: (\w+)", said)[-1])
        program, *arguments = shlex.split(line)
        path = f"{programs}{os.pathsep}{os.environ['PATH']}"
        said += call(programs / program, *arguments, env=os.environ | {"PATH": path})
    assert "Switch" in said
    found = urusilla_core.compare("after.jsonl")
    assert found["after"]["cost_per_success"] < 0.8 * found["before"]["cost_per_success"]
    assert found["action"] == "hold"


def test_the_core_alone_verifies_and_shows_a_copied_run(wheels, install, study, tmp_path):
    programs = install("core", next(wheels.glob("urusilla_core-*.whl")))
    assert frameworks_in(programs) == []
    made = study()
    made.run()
    shutil.move(made.run_folder, tmp_path / "copy")
    shutil.rmtree(made.folder)
    lab = programs / "urusilla-lab"
    assert "agrees with itself, and is complete" in call(lab, "verify", "copy")
    call(lab, "report", "copy", "--html", "page.html")
    assert "sum-1" in (tmp_path / "page.html").read_text()
    call(lab, "init", "new")
    assert "Approval code" in call(lab, "preflight", "new")


def test_the_core_works_on_the_oldest_dependencies_that_it_allows(
    wheels, study, provider, tmp_path
):
    python, lab = tmp_path / "env/bin/python", tmp_path / "env/bin/urusilla-lab"
    uv("venv", "--python", sys.executable, tmp_path / "env")
    oldest = ("--resolution", "lowest-direct", "--only-binary", ":all:")
    manifest = ROOT / "packages/urusilla-core/pyproject.toml"
    uv("pip", "install", "--python", python, *oldest, "-r", manifest)
    uv("pip", "install", "--python", python, "--no-deps", *wheels.glob("urusilla_core-*.whl"))

    made = study(lookups(3), formats=registry.data_formats())
    provider.script = lambda r: made.answer(r) if r.number % 3 else "It is not JSON."
    result = made.run()
    here = made.preflight()
    there = json.loads(call(lab, "preflight", made, "--json"))
    assert (there["approval_code"], there["arms"]) == (here["approval_code"], here["arms"])
    assert json.loads(call(lab, "report", made, "--json", "--html", "page.html")) == result
    assert json.loads(call(lab, "verify", made, "--json"))["complete"]


def test_a_study_of_claude_runs_beside_the_newest_anthropic_sdk(study, provider, tmp_path):
    """An app that uses that SDK directly must not have to downgrade it."""
    uv("pip", "install", "--python", sys.executable, "--target", "sdk", "--no-deps", "anthropic>=2")
    made = study(lookups(2))
    settings = made.folder / "study.toml"
    settings.write_text(settings.read_text().replace("[model]", '[model]\napi = "anthropic"'))
    code = made.preflight()["approval_code"]
    command = "run", made.folder, "--adapter", "autogen", "--approve", code, "--json"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "sdk")}
    result = json.loads(call(sys.executable, "-m", "urusilla_core", *command, env=environment))
    assert [trial["outcome"] for trial in result["trials"]] == ["success"] * 6
