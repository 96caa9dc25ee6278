"""The airline agent through `record`, `audit --write-policy` and `record --policy`.

URUSILLA_TEST_DATA=FOLDER python benchmarks/wire_loop.py [CONVERSATIONS [APP ...]]

The provider is the tests' own, on loopback. It caches, charges and refuses as hosted ones document.
"""

import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import airline, clients, sdks
from support.agents import AIRLINE
from support.hosted import Hosted, blocks_of
from support.provider import Provider, Request

CLAUDE = "claude-sonnet-4-5"
CLOCK = "+clock"
APPS = ("autogen", "camel", "anthropic", *(dialect + CLOCK for dialect in sdks.BODIES))


def with_the_sdk(name: str, origin: str, count: int) -> None:
    seconds = itertools.count()

    def system(text: str) -> str:
        minute, second = divmod(next(seconds), 60)
        return f"Current time: 10:{minute:02}:{second:02}\n{text}" if CLOCK in name else text

    dialect = name.removesuffix(CLOCK)
    with sdks.client(dialect, origin) as sdk:
        for body in airline.calls(dialect, count, system=system):
            sdks.create(sdk, body)


async def with_a_framework(name: str, origin: str, count: int) -> None:
    client = clients.build(name, "anthropic", origin, CLAUDE)
    if name == "camel":
        from urusilla_camel.adapter import _NoCounter

        client._token_counter = _NoCounter()  # Anthropic's would call the provider
    for logged in json.loads(AIRLINE.read_text())[:count]:
        await airline.reenact(name, client, logged["traj"])


def answer(request: Request) -> dict | str:
    """The log repeats some calls' ids, and CAMEL would then leave a call without its result."""
    reply, used = airline.answer(request), {each.call for each in blocks_of(request)}
    if isinstance(reply, str) or not reply.get("tool_calls"):
        return reply
    calls = [
        each | {"id": f"call_{request.number}"} if each["id"] in used else each
        for each in reply["tool_calls"]
    ]
    return reply | {"tool_calls": calls}


def loop(name: str, count: int, folder: str) -> None:
    def lab(*arguments: str) -> str:
        command = [sys.executable, "-m", "urusilla_core", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def bill(*recording: str) -> float:
        with Provider(hosted := Hosted(answer)) as provider:
            app = [str(Path(__file__).resolve()), "app", name, provider.origin, str(count)]
            lab("record", *recording, "--", sys.executable, *app)
        assert not hosted.refused, hosted.refused[0]
        return hosted.ledger

    before = bill("before.jsonl")
    audit = json.loads(lab("audit", "before.jsonl", "--write-policy", "policy.toml", "--json"))
    advised = audit["advice"]["ship"]
    if CLOCK in name:  # moving a line needs a study first, so it is not written
        advised = "move-lines"
        keys = (
            f"{k} = {json.dumps(v)}\n" for k, v in audit["policies"][advised]["settings"].items()
        )
        Path(folder, "policy.toml").write_text("".join(keys))
    after = bill("after.jsonl", "--policy", "policy.toml")
    print(
        f"{name}: {audit['calls']:,} calls, audited at ${audit['cost']['total']:.2f}. The ledger "
        f"goes from ${before:.2f} to ${after:.2f}, which saves {1 - after / before:.1%}. "
        f"{advised} promised {audit['policies'][advised]['bill_saving_percent']:.1f}%",
        flush=True,
    )


if __name__ == "__main__":
    match sys.argv[1:] or ["200"]:
        case ["app", "autogen" | "camel" as name, origin, count]:
            asyncio.run(with_a_framework(name, origin, int(count)))
        case ["app", name, origin, count]:
            with_the_sdk(name, origin, int(count))
        case [count, *names]:
            for name in names or APPS:
                with tempfile.TemporaryDirectory() as scratch:
                    loop(name, int(count), scratch)
