"""False passes, power and calls sent, where a study may stop early.

python benchmarks/early_stopping.py [STUDIES]
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from random import Random
from statistics import fmean

from false_passes import CONVERSATIONS, Setting, on_threshold, study

from urusilla_core.analysis.decision import stopping
from urusilla_core.analysis.decision.standing import Evidence, TaskRecord, Weighing, tests_at
from urusilla_core.study.plan import LOOKS, Contest

CLUSTERED = {"conversation_sizes": CONVERSATIONS[1], "clustering": 0.7}


def run_early(arms: list[list[TaskRecord]], test: Weighing) -> tuple[list[Evidence], float]:
    """The evidence for each candidate that was not dropped, and the mean share that they sent."""
    running, shares = [str(n) for n in range(1, len(arms))], []
    seen = []
    for number, share in enumerate(LOOKS, 1):
        records = {str(n): arm[: math.ceil(share * len(arm))] for n, arm in enumerate(arms)}
        stopped = stopping.arms_to_stop(Contest("0", running, []), records, test, number)
        for name in filter(stopped.get, running):
            shares.append(share)
            if stopped[name] in ("decided", "finished"):
                seen.append(stopping.at_look(test, number).weigh(records[name], records["0"]))
        if not (running := [name for name in running if name not in stopped]):
            break
    return seen, fmean(shares)


def rates(setting: Setting, studies: int) -> dict[str, float]:
    """With several `looks`, tasks are added that often, and each revision takes its five looks."""
    rng, found = Random(repr(setting)), []
    for _ in range(studies):
        arms, seen = study(rng, setting), []
        for revision in range(1, setting.looks + 1):
            order = rng.sample(range(size := setting.tasks * revision // setting.looks), size)
            test = Weighing(setting.margin, tests_at(len(arms) - 1, revision), revisions=revision)
            evidence, sent = run_early([[arm[i] for i in order] for arm in arms], test)
            seen += evidence
        found.append(
            {
                "cost": any(each.saving[0] > 0 for each in seen),
                "success": any(each.success_at_worst >= -setting.margin for each in seen),
                "switch": any(each.standing == "switch" for each in seen),
                "fixed": test.weigh(arms[1], arms[0]).standing == "switch",
                "sent": sent,
            }
        )
    return {name: fmean(each[name] for each in found) for name in found[0]}


def groups(test: str) -> dict[str, list[Setting]]:
    truths = [(1, 0.1), (0.9, 0.03), (1, 0.03)]
    sizes = (31, 47, 63, 100, 300)  # the first three only just let 0, 1 and 2 losses pass
    return {
        "independent": [on_threshold(test, n, *t) for n, t in product(sizes, truths)],
        "4 arms": [on_threshold(test, n, 1, 0.1, arms=4) for n in (33, 42, 61, 79)],
        "clustered": [
            on_threshold(test, n, *t, **CLUSTERED) for n, t in product((40, 170), truths)
        ],
        "tasks added 5 times": [on_threshold(test, 300, 1, 0.1, looks=5)],
    }


def main(studies: int) -> None:
    with ProcessPoolExecutor() as pool:

        def simulate(settings: list[Setting], count: int) -> list[dict[str, float]]:
            return list(pool.map(rates, settings, [count] * len(settings)))

        for test in ("cost", "success"):
            for name, settings in groups(test).items():
                worst = max(each[test] for each in simulate(settings, studies))
                print(f"False {test} passes, {name}: {worst:.2%} at worst", flush=True)
        for name, gap in ("As successful", 0), ("10 points worse", 0.1):
            settings = [
                Setting(size, base, base - gap, 0.75, margin=0.03, pairing=pairing, **design)
                for base, pairing in [(0.99, 0), (0.9, 0.8), (0.9, 0)]
                for size, design in [(300, {}), (1200, {}), (400, CLUSTERED)]
            ]
            for setting, each in zip(settings, simulate(settings, studies // 2), strict=True):
                print(
                    f"{name}, baseline at {setting.baseline_success:.0%}, "
                    f"pairing {setting.pairing:.0%}, {setting.tasks:,} "
                    f"{'conversations' if setting.clustering else 'tasks'}: `switch` "
                    f"{each['switch']:.1%} against {each['fixed']:.1%} at a fixed size, "
                    f"{each['sent']:.0%} of its calls sent",
                    flush=True,
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
