"""Whole-process time and peak memory, side by side with a bare loop and Inspect AI.

python benchmarks/speed.py run|help|preflight|journal [--inspect VENV] [--rounds N]

It needs the Capsule and the tokenizer in the cache (`urusilla-lab fetch`), and Linux.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent.resolve()
LAB = Path(sys.executable).with_name("urusilla-lab")
CONCURRENCY = 32


def measure(*command: object) -> tuple[float, float]:
    started = time.perf_counter()
    with Path("output").open("w") as output:
        process = subprocess.Popen([*map(str, command)], stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path("output").read_text()[-2000:])
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def show(name: str, samples: list[tuple[float, float]], note: str = "") -> None:
    seconds, memory = zip(*samples, strict=True)
    spread = f"({min(seconds):.2f} to {max(seconds):.2f})"
    print(
        f"  {name:30}{median(seconds):7.2f} s {spread:19}{max(memory):5.0f} MB  {note}", flush=True
    )


@contextlib.contextmanager
def provider(delay: float) -> Iterator[str]:
    command = [sys.executable, HERE / "latency_server.py", str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


def calls_served(url: str) -> int:
    with urllib.request.urlopen(url) as response:
        return int(response.read())


def write_study(url: str, tasks: int, teaching: str = "primer", family: str = "lookup") -> None:
    shutil.rmtree("study", ignore_errors=True)
    Path("study").mkdir()
    Path("study/study.toml").write_text(
        f'id = "bench"\ntasks = "builtin:{family}"\ntask_count = {tasks}\nteaching = "{teaching}"\n'
        f'[model]\nname = "bench"\nbase_url = "{url}"\ntemperature = 0\nmax_output_tokens = 32\n'
        "context_tokens = 32768\n"
    )


def run_command(adapter: str) -> list[object]:
    code = json.loads(Path("study/receipt.json").read_text())["approval_code"]
    return [
        LAB,
        "run",
        "study",
        "--adapter",
        adapter,
        "--approve",
        code,
        "--concurrency",
        CONCURRENCY,
    ]


def write_prompts() -> None:
    plan = json.loads(Path("study/plan.json").read_text())
    contract = plan["contracts"][0]["lines"]["json"]
    prompts = [
        "\n\n".join(
            [*[plan["renderings"]["urusilla"]["teaching"]] * (arm == "urusilla"), message, contract]
        )
        for task in plan["tasks"]
        for arm, message in task["turns"][0]["messages"].items()
    ]
    Path("prompts.json").write_text(json.dumps([plan["system"], *prompts]))


def run(options: argparse.Namespace) -> None:
    for delay, reference in ((0.2, "bare"), (0, "inspect" if options.inspect else "bare")):
        print(f"900 calls, {CONCURRENCY} at a time, {delay * 1000:.0f} ms of latency")
        with provider(delay) as url:
            write_study(url, 300)
            measure(LAB, "preflight", "study")
            write_prompts()
            pythons = {"bare": sys.executable}
            pythons |= {"inspect": options.inspect / "bin/python"} if options.inspect else {}
            commands = {
                peer: [python, HERE / "peers.py", peer, "prompts.json", url, CONCURRENCY]
                for peer, python in pythons.items()
            } | {adapter: run_command(adapter) for adapter in ("autogen", "camel")}
            samples = {name: [] for name in commands}
            for _ in range(options.rounds):
                for name, command in commands.items():
                    shutil.rmtree("study/runs", ignore_errors=True)
                    before = calls_served(url)
                    samples[name].append(measure(*command))
                    assert calls_served(url) - before == 900, name
        times = {name: median(seconds for seconds, _ in each) for name, each in samples.items()}
        for name, each in samples.items():
            ratio = times[name] / times[reference]
            note = f"{ratio:.2f}x the time" if delay else f"{1 / ratio:.2f}x the rate"
            show(name, each, f"{note} of {reference}")


def show_help(options: argparse.Namespace) -> None:
    for program in [LAB, *([options.inspect / "bin/inspect"] if options.inspect else [])]:
        show(f"{program.name} --help", [measure(program, "--help") for _ in range(10)])


def preflight(options: argparse.Namespace) -> None:
    for family, tasks in (("aggregate", 10_000), ("lookup", 10_000), ("lookup", 100_000)):
        write_study("http://127.0.0.1:8000/v1", tasks, "capsule", family)
        samples = [measure(LAB, "preflight", "study") for _ in range(options.rounds)]
        show(f"preflight {tasks:,} {family}", samples)


def journal(options: argparse.Namespace) -> None:
    with provider(0) as url:
        for tasks in (3_334, 33_334):
            write_study(url, tasks)
            measure(LAB, "preflight", "study")
            show(f"run {3 * tasks:,} calls", [measure(*run_command("autogen"))])
            for command in ("report", "verify"):
                samples = [measure(LAB, command, "study") for _ in range(options.rounds)]
                show(f"{command} {3 * tasks:,} calls", samples)


if __name__ == "__main__":
    suites = {"run": run, "help": show_help, "preflight": preflight, "journal": journal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites, nargs="+")
    parser.add_argument("--inspect", type=lambda path: Path(path).resolve(), metavar="VENV")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for suite in arguments.suite:
            suites[suite](arguments)
