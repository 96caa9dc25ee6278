import json
import os
import pty
import subprocess
import sys

import pytest

import urusilla_core
from support.studies import edit_json, lab, sums
from urusilla_core import GateClosed, InputError
from urusilla_core.formats import registry

WATCHED = """
import json, sys
opened = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and opened.append(event))
import urusilla_autogen, urusilla_camel
from urusilla_core.cli import main
statuses = [main(arguments) for arguments in json.loads(sys.argv[1])]
loaded = {name.partition(".")[0] for name in sys.modules}
heavy = {"autogen_core", "autogen_agentchat", "autogen_ext", "camel", "openai", "httpx", "mine"}
print(json.dumps([statuses, sorted(loaded & heavy), opened]))
"""


def watched(*commands):
    arguments = json.dumps([[str(each) for each in command] for command in commands])
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, arguments],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("cached", [True, False])
def test_offline_commands_load_no_framework_and_open_no_socket(
    study, cached, request, tmp_path, capsule, data
):
    if not cached:
        request.getfixturevalue("no_tokenizer")
    made = study(operator={"id": "me"}, **capsule)
    made.run()
    (tmp_path / "events.jsonl").write_text('{"tick": 0, "event": "a"}')
    (tmp_path / "mine.py").write_text("")
    commands = [
        ["init", "new"],
        ["preflight", "new"],
        ["report", made, "--html", "page.html", "--csv", "trials.csv"],
        ["verify", made],
        ["checklist", made],
        *(
            ["convert", made, "--to", to, "--output", to]
            for to in ("chain", "submission", "runcase")
        ),
        ["validate", "chain"],
        ["import", "chain"],
        ["board", "--html", "site"],
        ["trace", "events.jsonl", "--trigger", "a", "--response", "b", "--within", 1, "--table"],
    ]
    closed = ["run", "new", "--adapter", "camel", "--client", "mine:make"]
    assert watched(*commands, closed) == [[0] * len(commands) + [3], [], []]


def test_the_watcher_sees_an_open_gate(study):
    made = study()
    made.preflight()
    _, loaded, opened = watched(["run", made, "--adapter", "autogen", "--approve", made.code])
    assert "autogen_agentchat" in loaded
    assert "socket.connect" in opened


def test_importing_an_adapter_leaves_logging_alone(adapter):
    program = f"""
import logging, os
def state():
    root, kind = logging.root, logging.getLoggerClass()
    return list(root.handlers), root.level, root.manager.disable, kind, set(os.environ)
before = state()
import urusilla_{adapter}.adapter
assert state() == before, (before, state())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def swap_prompt(plan):
    plan["tasks"][0]["turns"][0]["messages"]["raw"] = "A poem."


TAMPERING = {
    "no receipt": (lambda s: (s.folder / "receipt.json").unlink(), "has no receipt"),
    "no plan": (lambda s: (s.folder / "plan.json").unlink(), "does not exist"),
    "broken receipt": (lambda s: s.write("receipt.json", "{"), "broken JSON"),
    "edited plan": (lambda s: edit_json(s.folder / "plan.json", swap_prompt), "not the plan"),
    "edited receipt": (
        lambda s: edit_json(s.folder / "receipt.json", lambda r: r.update(max_calls=99)),
        "was edited",
    ),
    "changed task": (lambda s: s.write("tasks.jsonl", json.dumps(sums(1)[0])), "stale"),
    "changed model": (lambda s: s.change(model={"temperature": 1}), "stale"),
    "changed ceiling": (lambda s: s.change(limits={"max_calls": 5}), "stale"),
    "no approval": (lambda s: setattr(s, "code", None), "not approved"),
    "true is no approval": (lambda s: setattr(s, "code", True), "not approved"),
    "wrong code": (lambda s: setattr(s, "code", "0" * 12), "not this receipt's"),
    "earlier code": (
        lambda s: (s.change(seed=1), urusilla_core.preflight(s.folder)),
        "not this receipt's",
    ),
}


@pytest.mark.parametrize("case", TAMPERING)
def test_the_gate_stays_closed(study, provider, adapter, case):
    tamper, cause = TAMPERING[case]
    made, built = study(), []
    made.preflight()
    tamper(made)
    with pytest.raises(GateClosed, match=cause):
        urusilla_core.run_sync(
            made.folder, adapter=adapter, approve=made.code, client=lambda: built.append(1)
        )
    assert (provider.requests, built) == ([], [])
    assert not (made.folder / "runs").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"raw": "Left has 100 boxes, right 300. How many? It is 400."}, "raw arm leaks"),
        ({"raw": "Left has 100 boxes. How many boxes are there?"}, "lacks the fact 300"),
        ({"arms": {"yaml": "left: 100\nright: 300\ntotal: 400"}}, "yaml arm leaks"),
        ({"raw": "Left 100, right 300. Answer: 300", "expected": 300}, "raw arm leaks"),
        ({"raw": "Left 100, right 300. Equal? No.", "expected": "no"}, "raw arm leaks"),
        ({"facts": {"left": 100, "key": {"answer": 400}}}, "sits whole"),
        ({"facts": 'Solution: { "answer": 400 }'}, "sits whole"),
    ],
)
def test_unmatched_arms_stop_the_run(study, provider, adapter, change, cause):
    made = study(sums(1))
    made.preflight()
    made.write("tasks.jsonl", json.dumps(sums(1)[0] | change))
    with pytest.raises(InputError, match=cause):
        made.preflight()
    with pytest.raises(InputError, match=cause):
        urusilla_core.run_sync(made.folder, adapter=adapter, approve=made.code)
    assert provider.requests == []


@pytest.mark.parametrize("arm", ["raw", "json", "urusilla"])
@pytest.mark.parametrize("fault", [("300", "301"), ("there?", "there? 400")])
def test_a_faulty_renderer_is_caught(study, monkeypatch, arm, fault):
    form = type(registry.find(arm))
    method = {"raw": "message", "json": "render", "urusilla": "write"}[arm]
    write = getattr(form, method)
    monkeypatch.setattr(form, method, lambda *given: write(*given).replace(*fault))
    if arm != "raw":  # read back, found changed, and never sent
        made = study(sums(1))
        assert made.preflight()["arms"][arm]["sent_as_json"] == 1
        assert fault[1] not in made.plan["tasks"][0]["turns"][0]["messages"][arm]
        return
    with pytest.raises(InputError, match=f"the {arm} arm"):
        study(sums(1)).preflight()


@pytest.mark.parametrize(("typed", "status", "requests"), [("yes", 0, 6), ("no", 3, 0)])
def test_a_terminal_is_asked(study, provider, typed, status, requests):
    made = study()
    made.preflight()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())
    done = subprocess.run(
        lab("run", made, "--adapter", "autogen"), stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard), os.close(terminal)
    assert (done.returncode, len(provider.requests)) == (status, requests)
    assert provider.url in done.stderr
    if requests:
        assert made.report()["approval_basis"] == "interactive-approval"


def test_a_finished_study_spends_nothing_and_a_changed_one_keeps_its_past(study, provider):
    made = study()
    first = made.run()
    folder = made.run_folder
    assert first["approval_basis"] == "standing-policy"
    assert made.run() == first
    assert len(provider.requests) == 6
    made.change(teaching="none")
    assert made.run()["plan_sha256"] != first["plan_sha256"]
    assert made.report()["teaching"] == "none"
    assert urusilla_core.report(folder) == first
