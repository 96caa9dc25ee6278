"""Whole-process time and peak memory, side by side with a bare loop and Inspect AI.

python benchmarks/speed.py run|help|preflight|journal [--inspect VENV] [--against VENV] [--rounds N]

`--against` names an environment with another version of ours. The programs take turns, so that a
busy moment of the machine slows them all.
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
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent.resolve()
LAB = Path(sys.executable).with_name("urusilla-lab")
CONCURRENCY = 32
Sample = tuple[float, float]  # seconds and megabytes


def measure(*command: object) -> Sample:
    started = time.perf_counter()
    with Path("output").open("w") as output:
        process = subprocess.Popen([*map(str, command)], stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path("output").read_text()[-2000:])
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def show(name: str, samples: list[Sample], note: str = "") -> None:
    seconds, memory = zip(*samples, strict=True)
    spread = f"({min(seconds):.2f} to {max(seconds):.2f})"
    print(
        f"  {name:38}{median(seconds):7.2f} s {spread:19}{max(memory):5.0f} MB  {note}", flush=True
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


@dataclass(frozen=True)
class Version:
    """One installation of ours, with a study folder of its own."""

    program: Path
    study: Path
    label: str = ""

    def write_study(self, url: str, tasks: int, teaching: str, family: str = "lookup") -> None:
        shutil.rmtree(self.study, ignore_errors=True)
        self.study.mkdir()
        (self.study / "study.toml").write_text(
            f'id = "bench"\ntasks = "builtin:{family}"\ntask_count = {tasks}\n'
            f'teaching = "{teaching}"\n[model]\nname = "bench"\nbase_url = "{url}"\n'
            "temperature = 0\nmax_output_tokens = 32\ncontext_tokens = 32768\n"
        )

    def measure(self, command: str, *options: object) -> Sample:
        return measure(self.program, command, self.study, *options)

    def run(self, adapter: str) -> Sample:
        shutil.rmtree(self.study / "runs", ignore_errors=True)
        code = json.loads((self.study / "receipt.json").read_text())["approval_code"]
        options = "--adapter", adapter, "--approve", code, "--concurrency", CONCURRENCY
        return self.measure("run", *options)


def versions(options: argparse.Namespace) -> list[Version]:
    found = [Version(LAB, Path("study"))]
    if options.against:
        found.append(
            Version(options.against / "bin/urusilla-lab", Path("other"), ", other version")
        )
    return found


def in_turns(programs: dict[str, Callable[[], Sample]], rounds: int) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in programs}
    for _ in range(rounds):
        for name, program in programs.items():
            samples[name].append(program())
    return samples


def compare(programs: dict[str, Callable[[], Sample]], rounds: int) -> None:
    for name, samples in in_turns(programs, rounds).items():
        show(name, samples)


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


def sending(calls: int, url: str, program: Callable[..., Sample], *arguments: object) -> Sample:
    before = calls_served(url)
    sample = program(*arguments)
    assert calls_served(url) - before == calls, arguments
    return sample


def run(options: argparse.Namespace) -> None:
    pythons = {"bare": sys.executable}
    pythons |= {"inspect": options.inspect / "bin/python"} if options.inspect else {}
    for delay, reference in ((0.2, "bare"), (0, "inspect" if options.inspect else "bare")):
        print(f"900 calls, {CONCURRENCY} at a time, {delay * 1000:.0f} ms of latency")
        with provider(delay) as url:
            for version in versions(options):
                version.write_study(url, 300, "primer")
                version.measure("preflight")
            write_prompts()
            checked, arguments = partial(sending, 900, url), ("prompts.json", url, CONCURRENCY)
            programs = {
                peer: partial(checked, measure, python, HERE / "peers.py", peer, *arguments)
                for peer, python in pythons.items()
            } | {
                adapter + version.label: partial(checked, version.run, adapter)
                for adapter in ("autogen", "camel")
                for version in versions(options)
            }
            samples = in_turns(programs, options.rounds)
        times = {name: median(seconds for seconds, _ in each) for name, each in samples.items()}
        for name, each in samples.items():
            ratio = times[name] / times[reference]
            note = f"{ratio:.2f}x the time" if delay else f"{1 / ratio:.2f}x the rate"
            show(name, each, f"{note} of {reference}")


def show_help(options: argparse.Namespace) -> None:
    programs = {f"urusilla-lab --help{each.label}": each.program for each in versions(options)}
    programs |= {"inspect --help": options.inspect / "bin/inspect"} if options.inspect else {}
    compare({name: partial(measure, path, "--help") for name, path in programs.items()}, 10)


def preflight(options: argparse.Namespace) -> None:
    for family, tasks in (("aggregate", 10_000), ("lookup", 10_000), ("lookup", 100_000)):
        programs = {}
        for version in versions(options):
            version.write_study("http://127.0.0.1:8000/v1", tasks, "capsule", family)
            name = f"preflight {tasks:,} {family}{version.label}"
            programs[name] = partial(version.measure, "preflight")
        compare(programs, options.rounds)


def journal(options: argparse.Namespace) -> None:
    with provider(0) as url:
        for tasks in (3_334, 33_334):
            calls = 3 * tasks
            for version in versions(options):
                version.write_study(url, tasks, "primer")
                version.measure("preflight")
                sample = sending(calls, url, version.run, "autogen")
                show(f"run {calls:,} calls{version.label}", [sample])
            for command in ("report", "verify"):
                programs = {
                    f"{command} {calls:,} calls{each.label}": partial(each.measure, command)
                    for each in versions(options)
                }
                compare(programs, options.rounds)


if __name__ == "__main__":
    suites = {"run": run, "help": show_help, "preflight": preflight, "journal": journal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites, nargs="+")
    for flag in ("--inspect", "--against"):
        parser.add_argument(flag, type=lambda path: Path(path).resolve(), metavar="VENV")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for suite in arguments.suite:
            suites[suite](arguments)
