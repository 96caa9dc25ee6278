"""How often daily looks at a rollout give wrong advice, and how soon they give the right one.

python benchmarks/rollouts.py [RUNS]
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rollouts import Truth, actions_ever, looks

ACTIONS = ("widen", "widen-with-risk", "undo")
NOT_BETTER = {
    "No change": Truth(),
    "No change, and no outcomes": Truth(has_outcomes=False),
    "The same, with skewed costs": Truth(has_outcomes=False, skew=1.5),
    "The same, at a share of 0.1": Truth(has_outcomes=False, skew=1.5, share=0.1),
    "The same, at a share of 0.9": Truth(has_outcomes=False, skew=1.5, share=0.9),
    "40% cheaper, success from 100% to 97%": Truth(0.4, 1, 0.03),
    "40% cheaper, success from 95% to 92%": Truth(0.4, 0.95, 0.03),
    "40% cheaper, success from 80% to 77%": Truth(0.4, 0.8, 0.03),
    "The same, at a share of 0.1 ": Truth(0.4, 0.8, 0.03, share=0.1),
    "The same, with open tickets": Truth(0.4, 0.8, 0.03, failures_stay_open=True, days_to_close=2),
    "40% cheaper, success from 80% to 74%, open tickets": Truth(
        0.4, 0.8, 0.06, failures_stay_open=True, days_to_close=2
    ),
    "40% cheaper, success from 80% to 70%": Truth(0.4, 0.8, 0.1),
}
TO_DECIDE = {
    "31% cheaper, no outcomes": Truth(0.31, has_outcomes=False),
    "31% cheaper, 98% succeed": Truth(0.31, 0.98),
    "31% cheaper, 90% succeed": Truth(0.31, 0.9),
    "31% cheaper, 80% succeed": Truth(0.31, 0.8),
    "31% cheaper, success from 80% to 65%": Truth(0.31, 0.8, 0.15),
    "20% dearer, 90% succeed": Truth(-0.2, 0.9),
}


def ever(job):
    truth, seed = job
    return actions_ever(truth, Random(seed))


def first_advised(job):
    """By action, the conversations at the first look that advises it."""
    truth, seed = job
    first = {}
    for options in {"days": 20, "a_day": 50}, {"days": 30, "a_day": 400}:
        for count, found in looks(truth, Random(seed), **options):
            first.setdefault(found.action, count)
            if found.action in ("widen", "undo"):
                return first
    return first


def main(runs):
    with ProcessPoolExecutor() as pool:
        print(f"Percent of {runs} rollouts in which any of 30 looks advised:", *ACTIONS)
        for name, truth in NOT_BETTER.items():
            seen = Counter(
                a for each in pool.map(ever, [(truth, n) for n in range(runs)]) for a in each
            )
            print(
                f"{name:55}",
                *(f"{100 * seen[action] / runs:6.1f}" for action in ACTIONS),
                flush=True,
            )
        print("Median conversations at the first look that advised it:")
        for name, truth in TO_DECIDE.items():
            found = list(pool.map(first_advised, [(truth, n) for n in range(runs // 10)]))
            counts = (
                median(each.get(action, float("inf")) for each in found) for action in ACTIONS
            )
            print(f"{name:55}", *(f"{count:6.0f}" for count in counts), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
