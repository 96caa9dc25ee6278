"""What `cache = "5m"` saves on each kind of traffic, beside fixed marks, the floor and the audit.

URUSILLA_TEST_DATA=FOLDER python benchmarks/cache_marks.py [TRAFFIC ...]

The calls go through the hook to the tests' provider on loopback, which caches and charges as Claude
is documented to. It and the hook share one clock, which the traffic sets.
"""

import contextlib
import hashlib
import io
import json
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import warnings

import httpx

import urusilla_core
from support import airline, teams
from support.agents import said
from support.hosted import MODELS, Hosted, blocks_of
from support.provider import Provider, Request
from support.studies import DATA
from urusilla_core import Policy
from urusilla_core.runtime import changing, exchange
from urusilla_core.runtime.policy.caching.planner import Planner
from urusilla_core.runtime.watching import watch

CLAUDE, START, CALLS = "claude-sonnet-4-5", 1_790_000_000, 150


class Call(NamedTuple):
    body: dict
    at: float  # calls with the same time are sent at once
    reply: object = "Noted."
    key: str = "key"
    agent: str | None = None


def asking(*messages: dict) -> dict:
    return {"model": CLAUDE, "max_tokens": 99, "messages": list(messages)}


def of_the_airline() -> Iterator[Call]:
    for number, body in enumerate(airline.calls("chat", 20, CLAUDE)):
        yield Call(
            body, 5 * number, airline.answer(Request(0, "/chat/completions", {}, body, 0, b""))
        )


def of_a_team(kind: str, runs: int = 10) -> Iterator[Call]:
    model = teams.Model()
    with tempfile.TemporaryDirectory() as scratch, Provider(Hosted(model)) as provider:
        with (
            urusilla_core.record(log := Path(scratch, "log")),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            teams.run_all(kind, provider.origin, CLAUDE, runs)
        agents = [json.loads(line)["agent"] for line in log.read_text().splitlines()]
    for number, (request, agent) in enumerate(zip(provider.requests, agents, strict=True)):
        yield Call(request.body, 5 * number, model(request), agent=agent)


def of_a_log(name: str) -> Iterator[Call]:
    """Its words and its times."""
    records = list(map(json.loads, (DATA / "teams" / name).read_text().splitlines()))
    for number, each in enumerate(records):
        reply = each["response"]["choices"][0]["message"]["content"]
        at = each["timestamp"] - records[0]["timestamp"] + number / 1000
        yield Call(asking(*each["messages"]), at, reply)


def new_documents() -> Iterator[Call]:
    for n in range(CALLS):
        yield Call(
            asking(said("system", teams.prose(-1, 1500)), said("user", teams.prose(n, 4000))), 5 * n
        )


def questions(apart: float) -> Iterator[Call]:
    for n in range(CALLS):
        document, question = teams.prose(n // 5, 3000), f"Question {n % 5}: what of the wall?"
        yield Call(
            asking(said("system", document), said("user", question)),
            60 * (n // 5) + apart * (n % 5),
        )


def talks(apart: float, turns: int = 6, tenants: int = 1) -> Iterator[Call]:
    for n in range(CALLS):
        first = n - n % turns
        history = [
            said(("user", "assistant")[k % 2], teams.prose(10 * first + k, 80))
            for k in range(2 * (n % turns) + 1)
        ]
        yield Call(
            asking(said("system", teams.prose(-1, 2000)), *history),
            apart * n,
            key=f"key-{n % tenants}",
        )


def sliding_window() -> Iterator[Call]:
    for n in range(CALLS):
        window = [said(("user", "assistant")[k % 2], teams.prose(2 * n + k, 400)) for k in range(7)]
        yield Call(asking(said("system", "Be brief."), *window), 5 * n)


TRAFFIC: dict[str, Callable[[], Iterator[Call]]] = {
    "airline": of_the_airline,
    **{kind: partial(of_a_team, kind) for kind in teams.TEAMS},
    **{name: partial(of_a_log, f"{name}.jsonl") for name in ("titan-analysis",)},
    "closing-prompt": partial(of_a_log, "selector.jsonl"),
    "new-documents": new_documents,
    "questions-in-turn": partial(questions, 5),
    "questions-at-once": partial(questions, 0),
    "sliding-window": sliding_window,
    "short-talks": partial(talks, 5, 4),
    "long-pauses": partial(talks, 400),
    "rare-calls": partial(talks, 1000, 1),
    "key-for-each-tenant": partial(talks, 5, 1, CALLS),
}


def bill(
    calls: list[Call],
    policy: Policy | None = None,
    *,
    log: Path | None = None,
    workers: int = 1,
    shares_the_clock: bool = True,
    is_fixed: bool = False,
) -> float:
    """The provider's ledger. Each of the `workers` learns apart, and takes every so-manyth call."""
    replies, clock = {}, SimpleNamespace(now=START, time=lambda: clock.now)
    hosted, planners = (
        Hosted(lambda request: replies[request.headers["x-call"]]),
        [Planner() for _ in range(workers)],
    )
    hosted.delay, groups = 0.0005, {}
    for number, call in enumerate(calls):
        replies[str(number)] = call.reply
        groups.setdefault(call.at, []).append(number)

    def script(request: Request) -> object:
        everyone.wait()
        return hosted(request)

    def send(number: int) -> None:
        body, _, _, key, agent = calls[number]
        with urusilla_core.agent(agent) if agent else contextlib.nullcontext():
            body = policy.apply(body) if policy and is_fixed else body
            headers = {"x-api-key": key, "x-call": str(number)}
            http.post("/chat/completions", json=body, headers=headers).raise_for_status()

    with contextlib.ExitStack() as blocks:
        provider = blocks.enter_context(Provider(script))
        http = blocks.enter_context(httpx.Client(base_url=provider.url, trust_env=False))
        pool = blocks.enter_context(ThreadPoolExecutor(max(map(len, groups.values()))))
        for module in (changing, exchange):
            blocks.enter_context(mock.patch.object(module, "time", clock))
        if log:
            blocks.enter_context(urusilla_core.record(log))
        if policy and not is_fixed:
            blocks.enter_context(urusilla_core.use(policy))
        for turn, (at, numbers) in enumerate(groups.items()):
            hosted.now, clock.now = at, START + (at if shares_the_clock else turn / 100)
            watch.planner = planners[turn % workers]
            everyone = threading.Barrier(
                len(numbers), lambda: setattr(clock, "now", clock.now + 0.0005), 60
            )
            list(pool.map(send, numbers))
    return hosted.ledger


def floor(calls: list[Call]) -> float:
    """What is saved by marks that know the future, and may stand after any paragraph."""
    chains = []
    for call in calls:
        digest, size, chain = hashlib.sha256(call.key.encode()), 0, {}
        for block in blocks_of(Request(0, "/chat/completions", {}, call.body, 0, b"")):
            for paragraph in re.split(r"(?<=\n\n)", block.text):
                digest.update(f"{block.role}{paragraph}".encode())
                if (size := size + len(paragraph) / 4) >= MODELS[CLAUDE].least_prefix:
                    chain[digest.digest()] = size
        chains.append(chain)

    def shared(number: int, sign: int) -> float:
        near = (
            c
            for c, o in zip(chains, calls, strict=True)
            if 0 < sign * (o.at - calls[number].at) < 300
        )
        return max(
            (size for other in near for key, size in chains[number].items() if key in other),
            default=0,
        )

    reads = [shared(number, -1) for number in range(len(calls))]
    writes = [max(shared(number, 1) - read, 0) for number, read in enumerate(reads)]
    return MODELS[CLAUDE].input * (0.9 * sum(reads) - 0.25 * sum(writes)) / 1e6


def measure(calls: list[Call], policy: Policy) -> dict[str, float]:
    """Each in percent of the bill without a policy."""
    with tempfile.TemporaryDirectory() as scratch:
        before = bill(calls, log=(log := Path(scratch, "log")))
        (own := Path(scratch, "own.toml")).write_text(f'cache = "{policy.settings.cache}"')
        promised = urusilla_core.audit(log, policy=own)["policies"]["own"]["bill_saving_percent"]
    ways = {
        "fixed marks": {"is_fixed": True},
        "cache": {},
        "four workers": {"workers": 4},
        "pauses unseen": {"shares_the_clock": False},
    }
    saved = {name: 100 * (1 - bill(calls, policy, **way) / before) for name, way in ways.items()}
    return saved | {"floor": 100 * floor(calls) / before, "promised": promised}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the frameworks' own
    for traffic in sys.argv[1:] or TRAFFIC:
        figures = measure(made := list(TRAFFIC[traffic]()), Policy(cache="5m"))
        print(
            f"{traffic} ({len(made)} calls):",
            ", ".join(f"{k} {v:z.1f}" for k, v in figures.items()),
            flush=True,
        )
