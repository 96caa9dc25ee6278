"""How long an audit takes, beside parsing the log and counting its text once. Then `compare`.

python benchmarks/traffic.py [MEGABYTES...] [--against VENV]
python benchmarks/traffic.py --turns

`--against` also audits each log with another version of ours. `--turns` times one conversation of
200 turns and one of 2,000. Times are of the processor, so that a busy machine changes them little.
It needs the tokenizer in the cache (`urusilla-lab fetch`), and Linux.
"""

import argparse
import contextlib
import hashlib
import json
import os
import resource
import sys
import tempfile
from pathlib import Path
from random import Random

import speed
import tiktoken
from speed import LAB

from urusilla_core.base import downloads, tokens

MODEL = "claude-sonnet-4-5"
CITIES = ("Lyon", "Oslo", "Porto", "Turin", "Ghent", "Graz")


def table(rng: Random, rows: int) -> dict:
    return {
        "orders": [
            {
                "id": rng.randrange(10**7),
                "city": rng.choice(CITIES),
                "qty": rng.randint(1, 99),
                "price": rng.randint(1, 9999) / 100,
                "paid": rng.random() < 0.5,
            }
            for _ in range(rows)
        ]
    }


def tool(number: int) -> dict:
    fields = ("customer", "city", "since", "limit")
    words = "The {} to look for, exactly as the customer gave it, such as 'AB1234'."
    properties = {name: {"type": "string", "description": words.format(name)} for name in fields}
    function = {
        "name": f"find_{number}",
        "description": f"Finds the orders of warehouse {number}.",
        "parameters": {"type": "object", "properties": properties},
    }
    return {"type": "function", "function": function}


def conversation(rng: Random, lookups: int, rows: int = 30) -> list[dict]:
    """Every result is new, and is then resent with each later call."""
    rules = " ".join(f"Rule {n}: confirm order {n} before you change it." for n in range(100))
    messages = [{"role": "system", "content": rules}]
    for turn in range(lookups):
        customer = f"C{rng.randrange(10**7)}"
        arguments = json.dumps({"customer": customer})
        function = {"name": f"find_{rng.randrange(12)}", "arguments": arguments}
        call = {"id": f"{customer}-{turn}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": f"I am {customer}. Where are my orders?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(table(rng, rows))},
            {"role": "assistant", "content": f"They are in {rng.choice(CITIES)}, {customer}."},
        ]
    return messages


def write_log(path: Path, megabytes: int) -> None:
    """One line a call, as a gateway logs an agent with 14 tools. Claude has the most to price."""
    rng, tools = Random(0), [tool(number) for number in range(14)]
    with path.open("w") as log:
        while log.tell() < megabytes * 1_000_000:
            messages, success = conversation(rng, rng.randint(2, 8)), rng.random() < 0.8
            for turn in range(2, len(messages), 2):
                response = {"choices": [{"message": messages[turn]}]}
                record = {"messages": messages[:turn], "tools": tools, "response": response}
                record |= {"agent": "orders", "success": success, "model": MODEL}
                record["timestamp"] = 1.79e9 + log.tell() / 10_000
                log.write(json.dumps(record) + "\n")


def parse_and_count(path: str) -> None:
    """With tiktoken as it is published. It is handed the vocabulary, and so downloads nothing."""
    vocabulary = downloads.VOCABULARY
    name = hashlib.sha1(vocabulary.url.encode(), usedforsecurity=False).hexdigest()
    Path(name).write_bytes(vocabulary.read(vocabulary.cached))
    os.environ["TIKTOKEN_CACHE_DIR"] = "."
    count = tiktoken.get_encoding(tokens.TOKENIZER).encode_ordinary
    with Path(path).open() as log:
        for line in log:
            record = json.loads(line)
            count(json.dumps(record["tools"]))
            for message in record["messages"]:
                count(message["content"] or "")


def measure(*command: object) -> speed.Sample:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    _, memory = speed.measure(*command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, memory


def long_conversations() -> None:
    for turns in (200, 2000):
        messages = conversation(Random(0), turns // 2, rows=2)
        record = {"model": MODEL, "messages": messages, "tools": [*map(tool, range(12))]}
        (log := Path(f"{turns}.jsonl")).write_text(json.dumps(record))
        commands = ("audit", log), ("compare", log, log), ("init", turns, "--from", log)
        times = (f"{each[0]} {measure(LAB, *each)[0]:.1f} s" for each in commands)
        print(f"{turns:,} turns: {', '.join(times)}", flush=True)


def audit(megabytes: int, against: Path | None) -> None:
    write_log(log := Path("log.jsonl"), megabytes)
    floor, _ = measure(sys.executable, Path(__file__).resolve(), "--floor", log)
    seconds, memory = measure(LAB, "audit", log, "--json")
    print(
        f"{megabytes:,} MB: audit {seconds:.1f} s and {memory:.0f} MB, {seconds / floor:.2f} times "
        f"the {floor:.1f} s of parsing and counting",
        flush=True,
    )
    if against:
        seconds, memory = measure(against / "bin" / LAB.name, "audit", log, "--json")
        print(f"  audit of the other version: {seconds:.1f} s and {memory:.0f} MB", flush=True)
    seconds, memory = measure(LAB, "compare", log, log, "--json")
    print(f"  compare, with two such logs: {seconds:.1f} s and {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--floor"]:
        parse_and_count(sys.argv[2])
    else:
        parser = argparse.ArgumentParser()
        parser.add_argument("megabytes", nargs="*", type=int, default=[100, 1000])
        parser.add_argument("--against", type=lambda path: Path(path).resolve())
        parser.add_argument("--turns", action="store_true")
        options = parser.parse_args()
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            if options.turns:
                long_conversations()
            else:
                for size in options.megabytes:
                    audit(size, options.against)
