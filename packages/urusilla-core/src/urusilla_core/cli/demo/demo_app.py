"""Runs the small agent whose traffic the demo studies. Each adapter holds its own version."""

import json
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.running import adapter
from urusilla_core.study.tasks.task import closed_object

APP_FILE = "_demo_app.py"  # in an adapter's package
SYSTEM = "You look up orders. Answer from the data."
_CITIES = ("Lyon", "Oslo", "Porto", "Turin", "Ghent", "Graz", "Lima", "Cairo")
_ANSWER = {"name": "answer", "schema": closed_object({"city": {"type": "string"}})}
SETTINGS: dict[str, Any] = {
    "max_tokens": 32,
    "temperature": 0,
    "response_format": {"type": "json_schema", "json_schema": _ANSWER},
}


class App(NamedTuple):
    framework: str
    model: str
    base_url: str
    customers: int

    @property
    def python_arguments(self) -> list[str]:
        package = adapter.find(self.framework).module.partition(".")[0]
        module = f"{package}.{Path(APP_FILE).stem}"
        return ["-m", module, self.base_url, self.model, str(self.customers)]

    def record(self, *arguments: str) -> None:
        """Runs it under the `record` command, with these arguments."""
        app = [sys.executable, *self.python_arguments]
        command = [sys.executable, "-m", "urusilla_core", "record", *arguments, "--", *app]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"The demo's app failed: {' '.join(done.stderr.splitlines()[-3:])}")


def _orders(customer: int) -> list[dict[str, Any]]:
    rng = Random(customer)
    cities, ids = rng.sample(_CITIES, 3), rng.sample(range(100, 1000), 3)
    return [
        {"order": order, "city": city, "crates": rng.randint(2, 40)}
        for order, city in zip(ids, cities, strict=True)
    ]


def get_orders(customer: int) -> str:
    """Lists a customer's orders.

    Args:
        customer (int): The customer's number.
    """
    return json.dumps({"orders": _orders(customer)}, indent=2)


def question(customer: int) -> str:
    order = _orders(customer)[customer % 3]["order"]
    return f"I am customer {customer}. Which city is order {order} for?"


def is_right(customer: int, reply: str) -> bool:
    try:
        return bool(canonical.parse(reply) == {"city": _orders(customer)[customer % 3]["city"]})
    except ValueError:
        return False
