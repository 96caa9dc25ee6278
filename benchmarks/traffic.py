"""How long an audit takes, beside parsing the log and counting its text once.

python benchmarks/traffic.py [MEGABYTES...]

It needs the tokenizer in the cache (`urusilla-lab fetch`), and Linux.
"""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from random import Random

import tiktoken
from speed import LAB, measure

from urusilla_core import downloads, tokens

CITIES = ("Lyon", "Oslo", "Porto", "Turin", "Ghent", "Graz")


def table(rng: Random) -> dict:
    return {
        "orders": [
            {
                "id": rng.randrange(10**7),
                "city": rng.choice(CITIES),
                "qty": rng.randint(1, 99),
                "price": rng.randint(1, 9999) / 100,
                "paid": rng.random() < 0.5,
            }
            for _ in range(30)
        ]
    }


def write_log(path: Path, megabytes: int) -> None:
    """No payload is sent twice, which is the hard case: nothing can be counted once and reused."""
    rng = Random(0)
    with path.open("w") as log:
        while log.tell() < megabytes * 1_000_000:
            data = (
                repr(table(rng))
                if rng.random() < 0.5
                else f"See {json.dumps(table(rng))} Which city?"
            )
            turns = [("system", "You route orders."), ("user", data), ("assistant", "Oslo")]
            messages = [{"role": role, "content": text} for role, text in turns]
            log.write(
                json.dumps({"agent": f"agent-{rng.randrange(5)}", "messages": messages}) + "\n"
            )


def parse_and_count(path: str) -> None:
    """With tiktoken as it is published. It is handed the vocabulary, and so downloads nothing."""
    vocabulary = downloads.VOCABULARY
    name = hashlib.sha1(vocabulary.url.encode(), usedforsecurity=False).hexdigest()
    Path(name).write_bytes(vocabulary.read(vocabulary.cached))
    os.environ["TIKTOKEN_CACHE_DIR"] = "."
    count = tiktoken.get_encoding(tokens.TOKENIZER).encode_ordinary
    with Path(path).open() as log:
        for line in log:
            for message in json.loads(line)["messages"]:
                count(message["content"])


def audit(megabytes: int) -> None:
    write_log(log := Path("log.jsonl"), megabytes)
    floor, _ = measure(sys.executable, Path(__file__).resolve(), "--floor", log)
    seconds, memory = measure(LAB, "audit", log, "--json")
    print(
        f"{megabytes:,} MB: audit {seconds:.1f} s and {memory:.0f} MB, {seconds / floor:.2f} times "
        f"the {floor:.1f} s of parsing and counting",
        flush=True,
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--floor"]:
        parse_and_count(sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            for size in sys.argv[1:] or (100, 1000):
                audit(int(size))
