"""Writes studies, and answers their prompts as a model that is always right would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import urusilla_core

ADAPTERS = ("autogen", "camel")
ARMS = ("raw", "json", "urusilla")
ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("URUSILLA_TEST_DATA", ROOT.parent / "shared")).resolve()
# A phrase from each of three prompts of the Lab's chain.
CHOICE, VERDICTS, HANDOFF = (
    "Choose how to go on",
    "Judge each case",
    "only fields that you may pass",
)


def sums(count):
    return [
        {
            "id": f"sum-{n}",
            "instruction": "How many boxes are there?",
            "facts": {"left": 100 + n, "right": 300 + 2 * n},
            "expected": 400 + 3 * n,
        }
        for n in range(count)
    ]


def orders(number, rows=6):
    cities = ("Oslo", "Lima", "Cairo", "Perth", "Quito", "Turin", "Delhi")
    return [
        {"id": 100 * number + n, "city": cities[(number + n) % 7], "kg": n + 0.5, "notes": "None."}
        for n in range(1, rows + 1)
    ]


def lookups(count):
    """Tasks on a table, which every format renders differently."""
    return [
        {
            "id": f"order-{n}",
            "instruction": f"Which city is order {100 * n + 2} for?",
            "facts": {"orders": orders(n)},
            "expected": {"city": orders(n)[1]["city"]},
        }
        for n in range(1, count + 1)
    ]


def dialogues(count, turns=3):
    rows = [{k: v for k, v in task.items() if k != "id"} for task in sums(count * turns)]
    return [{"id": f"talk-{n}", "turns": rows[n * turns : (n + 1) * turns]} for n in range(count)]


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None)
        return "{" + ", ".join(pairs) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


class Study:
    def __init__(self, folder, url, tasks=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        tasks = sums(2) if tasks is None else tasks
        model = {"name": "scripted", "base_url": url, "temperature": 0, "max_output_tokens": 200}
        self.settings = {"id": "test", "tasks": tasks, "model": model | {"context_tokens": 32768}}
        if not isinstance(tasks, str):
            self.settings["tasks"] = "tasks.jsonl"
            self.write_tasks(tasks)
        self.change(**settings)

    def __str__(self):
        return str(self.folder)

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def write_tasks(self, tasks):
        self.write("tasks.jsonl", "".join(json.dumps(task) + "\n" for task in tasks))

    def change(self, **settings):
        for name, value in settings.items():
            old = self.settings.get(name)
            self.settings[name] = old | value if isinstance(old, dict) and value else value
        lines = (f"{k} = {toml(v)}\n" for k, v in self.settings.items() if v is not None)
        self.write("study.toml", "".join(lines))

    def preflight(self):
        summary = urusilla_core.preflight(self.folder)
        self.code = summary["approval_code"]
        self.plan = json.loads((self.folder / "plan.json").read_text())
        return summary

    def run(self, adapter="autogen", **options):
        self.preflight()
        return urusilla_core.run_sync(self.folder, adapter=adapter, approve=self.code, **options)

    def report(self):
        return urusilla_core.report(self.folder)

    @property
    def run_folder(self):
        runs = self.folder / "runs"
        return runs / json.loads((runs / "latest.json").read_text())["run"]

    def journal(self, kind=None):
        lines = (self.run_folder / "journal.jsonl").read_bytes().splitlines()
        return [entry for entry in map(json.loads, lines) if kind in (None, entry["type"])]

    def expected(self, request):
        return right_answer(self.plan, request)

    def answer(self, request):
        return json.dumps(self.expected(request))


def right_answer(plan, request):
    """The right answer to the latest question in a request."""
    for _, text in reversed(request.messages):
        for hop in plan.get("hops", ()):
            for name in ("reach", "verdicts", "reconstruction", "retransmission"):
                asked = hop[name] and text.endswith(hop[name]["text"])
                if asked and (name != "reach" or hop["envelope"] in text):
                    return hop[name]["expected"]
            if CHOICE in text:
                return {"decision": "adopt-session"}
        for turn in (turn for task in plan["tasks"] for turn in task["turns"]):
            if any(message in text for message in turn["messages"].values()):
                return turn["expected"]
    raise AssertionError(f"no task matches {request.prompt!r}")


def always_right(folder):
    """A provider's script for the study in `folder`."""
    plan = json.loads((Path(folder) / "plan.json").read_text())
    return lambda request: json.dumps(right_answer(plan, request))


def lab(*arguments):
    return [sys.executable, "-m", "urusilla_core", *map(str, arguments)]


def lab_process(*arguments, **options):
    return subprocess.run(
        lab(*arguments), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
