"""How often the recommendation passes a candidate whose truth lies exactly on a threshold.

python benchmarks/false_passes.py [STUDIES]
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from random import Random
from typing import NamedTuple

from urusilla_core.analysis.decision.standing import QUALIFYING, TaskRecord, Weighing, tests_at

MARGIN = 0.01
TASKS = (5, 30, 100, 300, 1000)
# The hardest sizes for a margin of 10 points: one or two losses only just pass a t-interval.
EDGES = (27, 29, 45, 60)
# Calls drawn from a conversation: all alike, as in the airline log, and a few that are very long.
CONVERSATIONS = ((8,), (1, 1, 2, 2, 3, 3, 4, 7), (1, 1, 1, 1, 2, 2, 3, 5, 10, 30))


class Setting(NamedTuple):
    """The candidates are all alike. Each uses `tokens` times the baseline's tokens a trial."""

    tasks: int
    baseline_success: float
    success: float
    tokens: float
    repetitions: int = 1
    arms: int = 2
    looks: int = 1  # at evenly spaced shares of the tasks
    margin: float = MARGIN
    conversation_sizes: tuple[int, ...] = (1,)  # `tasks` then counts conversations
    clustering: float = 0  # the chance that a call shares its conversation's luck in an arm
    pairing: float = 0  # the chance that a call is as hard for one arm as for all others


def study(rng: Random, setting: Setting) -> list[list[TaskRecord]]:
    """Tasks differ in size, and trials stray from it by 5%: steady counts are the hard case."""
    calls = rng.choices(setting.conversation_sizes, k=setting.tasks)
    sizes = [rng.lognormvariate(6, 0.5) * setting.repetitions * count for count in calls]

    hardness = [[rng.random() for _ in range(count)] * setting.repetitions for count in calls]

    def unit(size: float, trials: list[float], success: float) -> TaskRecord:
        shared = rng.random()

        def luck(paired: float) -> float:
            if rng.random() < setting.pairing:
                return paired
            return shared if rng.random() < setting.clustering else rng.random()

        successes, tasks = (
            sum(luck(t) < success for t in trials),
            len(trials) // setting.repetitions,
        )
        return TaskRecord(size * rng.uniform(0.95, 1.05), successes, len(trials), tasks=tasks)

    def arm(success: float, tokens: float) -> list[TaskRecord]:
        return [unit(size * tokens, h, success) for size, h in zip(sizes, hardness, strict=True)]

    candidates = [arm(setting.success, setting.tokens) for _ in range(setting.arms - 1)]
    return [arm(setting.baseline_success, 1), *candidates]


def rates(setting: Setting, studies: int) -> dict[str, float]:
    """The share of studies in which some candidate passed, at some look."""
    rng, passes = Random(repr(setting)), dict.fromkeys(("cost", "success", "named", "switch"), 0)
    for _ in range(studies):
        baseline, *candidates = study(rng, setting)
        seen = [
            Weighing(setting.margin, tests_at(len(candidates), look)).weigh(each[:size], baseline)
            for look in range(1, setting.looks + 1)
            for size in [setting.tasks * look // setting.looks]
            for each in candidates
        ]
        passes["cost"] += any(each.saving[0] > 0 for each in seen)
        passes["success"] += any(each.success_at_worst >= -setting.margin for each in seen)
        passes["named"] += any(each.standing in QUALIFYING for each in seen)
        passes["switch"] += any(each.standing == "switch" for each in seen)
    return {name: count / studies for name, count in passes.items()}


def on_threshold(test: str, tasks: int, base: float, gap: float, **design: object) -> Setting:
    """It succeeds `gap` less often: as much cheaper a trial, or with that as the margin."""
    if test == "cost":
        return Setting(tasks, base, base - gap, (base - gap) / base, **design)
    return Setting(tasks, base, base - gap, 0.6, margin=gap, **design)


def groups(test: str) -> dict[str, list[Setting]]:
    truths = [(1, 0.1), (0.9, 0.1), (0.9, 0 if test == "cost" else 0.01), (1, 0.01)]
    return {
        "2 arms": [on_threshold(test, n, *truth) for n, truth in product(TASKS, truths)],
        "2 arms, at the edges": [on_threshold(test, n, 1, 0.1) for n in EDGES],
        "3 and 10 repetitions": [
            on_threshold(test, n, *truth, repetitions=r)
            for n, truth, r in product(TASKS[:4], truths[::2], (3, 10))
        ],
        "4 and 8 arms": [
            on_threshold(test, n, *truth, arms=arms)
            for n, truth, arms in product((30, 300), truths[::2], (4, 8))
        ],
        "conversations": [
            on_threshold(test, n, *truth, conversation_sizes=sizes, clustering=clustering)
            for n, truth, sizes, clustering in product(
                (10, 40, 170), [*truths[:2], (1, 0.03), (0.7, 0.03)], CONVERSATIONS, (0.7, 1)
            )
        ],
        "5 and 15 looks": [
            on_threshold(test, 300, *truth, looks=looks)
            for truth, looks in product(truths[::2], (5, 15))
        ],
    }


def main(studies: int) -> None:
    with ProcessPoolExecutor() as pool:

        def simulate(settings: list[Setting], count: int) -> list[dict[str, float]]:
            return list(pool.map(rates, settings, [count] * len(settings)))

        for test, nominal in (("cost", 0.025), ("success", 0.05)):
            error = math.sqrt(nominal * (1 - nominal) / studies)
            print(f"False {test} passes: nominal {nominal:.1%}, standard error {error:.2%}")
            for name, settings in groups(test).items():
                found = [each[test] for each in simulate(settings, studies)]
                worst = settings[found.index(max(found))]
                print(
                    f"  {name}: {max(found):.2%} at worst of {len(found)}, in {worst}", flush=True
                )
        print("Power for a candidate 30% cheaper and as successful: named (switch outright)")
        for success, repetitions, arms in ((1, 1, 2), (0.9, 1, 2), (0.9, 10, 2), (0.9, 1, 8)):
            row = [Setting(n, success, success, 0.7, repetitions, arms) for n in TASKS]
            cells = (f"{r['named']:.0%} ({r['switch']:.0%})" for r in simulate(row, studies // 4))
            shown = ", ".join(f"{n} tasks {cell}" for n, cell in zip(TASKS, cells, strict=True))
            print(f"  success {success:.0%}, {repetitions} repetition(s), {arms} arms: {shown}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
