"""An app that records or applies a policy loads the lowest layers, and nothing more."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import shop
from support.studies import ROOT

APP = """
import contextlib, importlib, sys
import urusilla_core
from support import shop

route, origin = sys.argv[1:]
recording = contextlib.nullcontext()
if route != "apply":
    recording = importlib.import_module(f"urusilla_{route}").record("log.jsonl")
with recording, urusilla_core.conversation("ticket") as ticket:
    shop.serve(route, origin, urusilla_core.Policy(format="shortest", tool_definitions="short"))
    ticket.success = True
print(*{name.split(".")[1] for name in sys.modules if name.startswith("urusilla_core.")})
"""


@pytest.mark.parametrize("route", shop.ROUTES)
def test_an_app_loads_no_reader_grader_study_or_report(provider, monkeypatch, request, route):
    if route == "camel":  # whose own token counter needs the tokenizer
        request.getfixturevalue("data")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{ROOT / 'tests'}", os.pathsep)
    provider.script = shop.clerk
    command = [sys.executable, "-c", APP, route, provider.origin]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (
        {"runtime"}
        <= set(done.stdout.split())
        <= {"base", "language", "chat", "formats", "runtime"}
    )
    assert provider.requests[1].prompt != shop.get_orders(1)
    if route != "apply":
        lines = map(json.loads, Path("log.jsonl").read_text().splitlines())
        assert sum("messages" in each for each in lines) == len(provider.requests)
