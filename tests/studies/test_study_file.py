"""Settings, preflight and the other offline commands."""

import json
import os
import shutil
import socket
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

import urusilla_core
from support.studies import dialogues, lab, sums
from urusilla_core import InputError
from urusilla_core.analysis.preflight import estimates
from urusilla_core.base import canonical, downloads, tokens


@pytest.fixture
def new(tmp_path, cli):
    assert cli("init", tmp_path / "My Study").status == 0
    return tmp_path / "My Study"


@pytest.mark.parametrize("flags", [[], ["--lab"]])
def test_a_new_study_passes_preflight_and_is_never_overwritten(cli, tmp_path, flags):
    assert cli("init", "fresh", *flags).status == 0
    done = cli("preflight", "fresh", "--json")
    assert json.loads(done.out)["max_calls"] > 0
    (tmp_path / "fresh/study.toml").write_text("mine")
    assert cli("init", "fresh", *flags).status == 2
    assert (tmp_path / "fresh/study.toml").read_text() == "mine"


SECRET = "sk-abcdefghij0123456789"


@pytest.mark.parametrize(
    ("old", "new_text", "expected"),
    [
        (
            "# temperature =",
            "temprature =",
            "line LINE: unknown setting `model.temprature`. Did you mean `temperature`?",
        ),
        ("seed = 0", "retries = 1", "It belongs under [limits]"),
        ("seed = 0", "seed = = 0", "broken TOML: Invalid value (at line LINE"),
        (
            "repetitions = 1",
            'repetitions = "two"',
            "line LINE: `repetitions`: expected a whole number",
        ),
        ("repetitions = 1", "repetitions = 0", ">= 1"),
        ('"primer" ', '"primr" ', 'must be one of "capsule", "none", "primer"'),
        ('"primer" ', '"capsule" ', "urusilla-lab fetch"),
        ('"primer" ', '"capsule"\ncapsule = "tasks.jsonl" ', "is not the pinned"),
        ('base_url = "', '# "', "`model.base_url` is missing"),
        ("http://127", "127", "must be a full URL"),
        ("http://127", f"http://me:{SECRET}@127", "no credentials"),
        ('# api_key_env = "MY_KEY"', f'api_key_env = "{SECRET}"', "not the key"),
        ('# api_key_env = "MY_KEY"', f'api_key = "{SECRET}"', "Did you mean `api_key_env`"),
        ("timeout_s = 600", f'extra = {{ token = "{SECRET}" }}', "looks like a secret"),
        ("timeout_s = 600", "extra = { stream = true }", "cannot be set"),
        ("timeout_s = 600", "timeout_s = nan", "finite"),
        ("# max_cost", "max_cost", "needs prices"),
        ("seed = 0", 'fallback = "raw"', "repairs = 1"),
        ('"tasks.jsonl"', '"builtin:riddles"', "builtin:lookup"),
        ('"tasks.jsonl"', '"gone.csv"', "gone.csv does not exist"),
        ("32768", "400", "over `context_tokens`"),
    ],
)
def test_bad_settings_get_one_clear_message(new, cli, old, new_text, expected):
    cli("preflight", new)
    frozen = (new / "plan.json").read_bytes()
    path = new / "study.toml"
    line = path.read_text().count("\n", 0, path.read_text().index(old)) + 1
    path.write_text(path.read_text().replace(old, new_text, 1))
    done = cli("preflight", new)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert expected.replace("LINE", str(line)) in done.err
    assert SECRET not in done.err
    assert (new / "plan.json").read_bytes() == frozen


def test_what_is_missing_at_run_time_is_named(study, cli, provider):
    made = study(model={"api_key_env": "UNSET_KEY"})
    made.preflight()
    run = partial(cli, "run", made, "--approve", made.code, "--adapter")
    for arguments, expected in [
        (["langchain"], "installed: "),
        (["autogen"], "UNSET_KEY, named by `api_key_env` in study.toml, is not set"),
        (["autogen", "--client", "absent:make"], "Cannot load --client"),
        (["autogen", "--concurrency", "0"], "from 1 to"),
        (["autogen,camel"], "2 adapters were given"),
    ]:
        done = run(*arguments)
        assert (done.status, expected in done.err) == (2, True), done.err
    assert "no run" in cli("report", made).err
    assert provider.requests == []


def test_the_digest_is_the_same_anywhere(study, tmp_path):
    made = study("builtin:handoff", route="adaptive")
    summary = made.preflight()
    shutil.copytree(made.folder, tmp_path / "elsewhere")
    environment = os.environ | {"PYTHONHASHSEED": "7", "LC_ALL": "C", "TIKTOKEN_CACHE_DIR": "none"}
    other = json.loads(
        subprocess.check_output(lab("preflight", "elsewhere", "--json"), env=environment)
    )
    assert other["tokenizer"] is other["arms"]["raw"]["message_tokens"] is None
    assert other["plan_sha256"] == summary["plan_sha256"] == canonical.digest(made.plan)
    assert other["approval_code"] == summary["approval_code"]


def test_preflight_shows_what_is_approved(study, cli, capsule, data, provider):
    made = study(dialogues(2), limits={"retries": 1, "repairs": 1, "max_tokens": 9000}, **capsule)
    made.change(model={"api_key_env": "MY_KEY"})
    summary = made.preflight()
    assert summary["arms"]["urusilla"]["teaching_tokens"] == 7757
    assert summary["max_calls"] == 2 * 3 * (3 + 1) * 2
    assert (made.folder / "plan.json").read_text().count("urusilla-grammar-capsule") == 1
    shown = cli("preflight", made, "--details").words
    for expected in (
        "left: 100", "7,757", "never pays off", "2 tasks can show", "capsule (unsigned)",
        provider.url, "$MY_KEY", "max_tokens = 9000 is below the worst case", made.code,
    ):  # fmt: skip
        assert expected in shown


@pytest.mark.parametrize("cached", [True, False])
def test_the_capsule_does_not_fit_a_small_context(study, capsule, cached, request):
    if not cached:
        request.getfixturevalue("no_tokenizer")
    with pytest.raises(InputError, match='teaching = "primer"'):
        study(model={"context_tokens": 4096}, **capsule).preflight()


def test_without_a_tokenizer_prompts_are_unclassified(study, no_tokenizer):
    arm = study().run()["arms"]["urusilla"]
    assert arm["ledger"]["task_input"] is arm["ledger"]["format_induction"] is None
    assert arm["ledger"]["unclassified"] == arm["prompt_tokens"]


def test_break_even_counts_the_resent_teaching():
    arms = {
        "taught": SimpleNamespace(message_tokens=10, teaching_tokens=100),
        "plain": SimpleNamespace(message_tokens=40),
    }
    outlook = estimates.outlook(arms, "taught", "plain")
    costs = [sum(100 - 30 * k for k in range(1, m + 1)) for m in range(1, 20)]
    assert outlook.break_even_messages == next(m for m, cost in enumerate(costs, 1) if cost < 0)


def test_the_portable_count_picks_the_route_that_tiktoken_would(study, data):
    count = tokens.counter()
    for family in ("lookup", "aggregate", "plans", "handoff"):
        made = study(f"builtin:{family}", task_count=25, route="adaptive")
        made.preflight()
        for task in made.plan["tasks"]:
            sizes = {
                arm: sum(count(t["messages"][arm]) for t in task["turns"])
                for arm in made.plan["renderings"]
            }
            assert task["route"] == min(sizes, key=sizes.get)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves stand-ins for both pinned files from loopback."""
    for name in ("CAPSULE", "VOCABULARY"):
        (tmp_path / name).write_text(name)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name in ("CAPSULE", "VOCABULARY"):
            pinned = replace(
                getattr(downloads, name), url=f"{url}/{name}", sha256=canonical.sha256(name)
            )
            monkeypatch.setattr(downloads, name, pinned)
        yield url
        server.shutdown()


def test_fetch_checks_and_caches(mirror, study, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}/x"
        assert "Cannot download" in cli("fetch", "--capsule-url", dead).err
        assert "is not the pinned" in cli("fetch", "--capsule-url", f"{mirror}/VOCABULARY").err
        assert not downloads.CAPSULE.cached.exists()
        assert [path.read_text() for path in urusilla_core.fetch()] == ["CAPSULE", "VOCABULARY"]
        assert cli("fetch", "--capsule-url", dead).status == 0
    downloads.VOCABULARY.cached.unlink()
    made = study(sums(1), teaching="capsule")
    made.preflight()
    assert made.plan["renderings"]["urusilla"]["teaching"] == "CAPSULE"


def test_the_pinned_digests_are_those_of_the_real_files(data):
    assert len(downloads.CAPSULE.read(data / "lab/urusilla_capsule_v0_1.json")) == 33476
    assert tokens.counter() is not None
