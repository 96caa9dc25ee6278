"""How often our intervals pass a candidate whose truth lies exactly on the threshold.

python benchmarks/false_passes.py
"""

from random import Random

from urusilla_core.analysis import statistics
from urusilla_core.analysis.statistics import Tally

MARGIN = 0.01
# The candidate always fails this share of tasks, and is cheaper by exactly as much.
COST_FAILURES = 0.1
# How far a trial's tokens stray from its task's size. Steady counts are the harder case.
STEADY, NOISY = 0.05, 0.3


def study(rng: Random, tasks: int, failing: float, noise: float) -> tuple[list[Tally], list[Tally]]:
    candidate, baseline = [], []
    for _ in range(tasks):
        size = rng.lognormvariate(6, 0.5)
        baseline.append(Tally(size * rng.uniform(1 - noise, 1 + noise), 1, 1))
        tokens = size * (1 - failing) * rng.uniform(1 - noise, 1 + noise)
        candidate.append(Tally(tokens, int(rng.random() >= failing), 1))
    return candidate, baseline


def false_pass_rates(tasks: int, studies: int, noise: float = STEADY) -> tuple[float, float]:
    rng = Random(tasks)
    cost = success = 0
    for _ in range(studies):
        saved = statistics.saving(*study(rng, tasks, COST_FAILURES, noise))
        cost += bool(saved and saved.interval and saved.interval[0] > 0)
        difference = statistics.success_difference(*study(rng, tasks, MARGIN, noise))
        success += difference.lower_bound >= -MARGIN
    return cost / studies, success / studies


if __name__ == "__main__":
    print("tasks  cost, steady  cost, noisy  success   (nominal: 2.5%, 2.5%, 5%)")
    for tasks in (10, 30, 100, 300):
        steady, success = false_pass_rates(tasks, 10_000, STEADY)
        noisy, _ = false_pass_rates(tasks, 10_000, NOISY)
        print(f"{tasks:5}  {steady:12.1%}  {noisy:11.1%}  {success:7.1%}")
