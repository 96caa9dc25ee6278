"""Turns the `adapter`, `client` and `concurrency` arguments into one choice a receiver."""

import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import TypeVar

from urusilla_core.base import redaction
from urusilla_core.base.errors import ClientRefused, InputError
from urusilla_core.running import adapter
from urusilla_core.running.clients import Factory
from urusilla_core.running.scheduler import Observer
from urusilla_core.study.plan import Plan

T = TypeVar("T")
MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class RunOptions:
    """How to run: one adapter, and perhaps one factory loader, for each receiver."""

    adapters: Sequence[EntryPoint]
    factories: Sequence[Callable[[], Factory] | None]
    concurrency: int
    observer: Observer


def find_adapters(names: str | Sequence[str]) -> list[EntryPoint]:
    return [
        adapter.find(name.strip())
        for name in (names.split(",") if isinstance(names, str) else names)
    ]


def choose(
    plan: Plan,
    adapters: Sequence[EntryPoint],
    client: object,
    concurrency: int,
    observer: Observer | None = None,
) -> RunOptions:
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InputError(f"The concurrency must be a whole number from 1 to {MAX_CONCURRENCY}.")
    if len(adapters) > 1 and not plan.is_chain:
        raise InputError(
            f"{len(adapters)} adapters were given, and only a study with [[hops]] takes several. "
            "Run it once with each."
        )
    receivers = len(plan.models)
    clients = client.split(",") if isinstance(client, str) else client
    loaders = [
        _loader(each) for each in (clients if isinstance(clients, list | tuple) else [client])
    ]
    return RunOptions(
        _spread(adapters, receivers, "adapters"),
        _spread(loaders, receivers, "clients"),
        concurrency,
        observer or Observer(),
    )


def _spread(choices: Sequence[T], receivers: int, what: str) -> list[T]:
    if len(choices) not in (1, receivers):
        raise InputError(
            f"{len(choices)} {what} were given for {receivers} model(s). Give one, or one each."
        )
    return list(choices) * (receivers // len(choices))


def _loader(client: object) -> Callable[[], Factory] | None:
    if client is None or client == "":
        return None
    return partial(_import, client) if isinstance(client, str) else partial(_factory, client)


def _factory(candidate: object) -> Factory:
    if not callable(candidate):
        raise ClientRefused(
            "One client would be shared between arms. Pass a function that builds a new one."
        )
    return candidate


def _import(reference: str) -> Factory:
    module, _, name = reference.strip().partition(":")
    if not (module and name):
        raise InputError("--client takes MODULE:FACTORY, such as my_clients:make.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), name)
    except Exception as error:
        detail = redaction.mask_text(str(error))[0]
        raise InputError(
            f"Cannot load --client {reference}: {type(error).__name__}: {detail}. "
            "The module must be installed, or in the current folder."
        ) from None
    return _factory(found)
