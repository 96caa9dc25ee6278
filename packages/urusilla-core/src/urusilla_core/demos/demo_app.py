"""Runs the small app whose traffic the demo studies. Each adapter holds its own version."""

import json
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from urusilla_core import canonical
from urusilla_core.errors import InputError
from urusilla_core.running import adapter
from urusilla_core.tasks.task import closed_object

APP_FILE = "_demo_app.py"  # in an adapter's package
MAX_OUTPUT_TOKENS = 32
_CITIES = ("Lyon", "Oslo", "Porto", "Turin", "Ghent", "Graz", "Lima", "Cairo")
_SCHEMA = closed_object({"city": {"type": "string"}})


class App(NamedTuple):
    framework: str
    model: str
    base_url: str
    questions: int

    def run(self, recording: Path, format_name: str | None = None) -> int:
        """Returns how many of its answers were right."""
        messages, cities = zip(*map(_question, range(self.questions)), strict=True)
        job = {
            "client": self._client(),
            "system": "You look up orders. Answer from the data.",
            "messages": messages,
            "recording": str(recording),
            "format": format_name,
        }
        package = adapter.find(self.framework).module.partition(".")[0]
        command = [sys.executable, "-m", f"{package}.{Path(APP_FILE).stem}"]
        done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"The demo's app failed: {''.join(done.stderr.splitlines()[-1:])}")
        replies = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('"')]
        return sum(map(_names, replies, cities))

    def _client(self) -> dict[str, Any]:
        constraint = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _SCHEMA}}
        parameters = {"max_tokens": MAX_OUTPUT_TOKENS, "temperature": 0}
        return {
            "model": self.model,
            "base_url": self.base_url,
            "api_key": "unused",
            "parameters": parameters | {"response_format": constraint},
        }


def _question(number: int) -> tuple[str, str]:
    rng = Random(number)
    cities, ids = rng.sample(_CITIES, 3), rng.sample(range(100, 1000), 3)
    orders = [
        {"order": order, "city": city, "crates": rng.randint(2, 40)}
        for order, city in zip(ids, cities, strict=True)
    ]
    asked = rng.randrange(3)
    table = json.dumps({"orders": orders}, indent=2)
    return f"{table}\n\nWhich city is order {ids[asked]} for?", cities[asked]


def _names(reply: str, city: str) -> bool:
    try:
        return bool(canonical.parse(reply) == {"city": city})
    except ValueError:
        return False
