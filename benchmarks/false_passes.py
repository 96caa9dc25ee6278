"""How often our intervals pass a candidate whose truth lies exactly on the threshold.

python benchmarks/false_passes.py
"""

from random import Random

from urusilla_core.analysis import statistics
from urusilla_core.analysis.statistics import Tally

MARGIN = 0.01
# The candidate always fails this share of tasks, and is cheaper by exactly as much.
COST_FAILURES = 0.1


def study(rng: Random, tasks: int, failing: float) -> tuple[list[Tally], list[Tally]]:
    candidate, baseline = [], []
    for _ in range(tasks):
        size = rng.lognormvariate(6, 0.5)
        baseline.append(Tally(size * rng.uniform(0.95, 1.05), 1, 1))
        tokens = size * (1 - failing) * rng.uniform(0.95, 1.05)
        candidate.append(Tally(tokens, int(rng.random() >= failing), 1))
    return candidate, baseline


def false_pass_rates(tasks: int, studies: int) -> tuple[float, float]:
    rng = Random(tasks)
    cost = success = 0
    for _ in range(studies):
        saved = statistics.saving(*study(rng, tasks, COST_FAILURES))
        cost += bool(saved and saved.interval and saved.interval[0] > 0)
        success += statistics.success_difference(*study(rng, tasks, MARGIN)).lower_bound >= -MARGIN
    return cost / studies, success / studies


if __name__ == "__main__":
    print("tasks  cost (nominal 2.5%)  success (nominal 5%)")
    for tasks in (10, 30, 100, 300):
        cost, success = false_pass_rates(tasks, 10_000)
        print(f"{tasks:5}  {cost:19.1%}  {success:20.1%}")
