"""How often the test for each tool blocks a harmless arm, and one that breaks a rare tool.

python benchmarks/rare_tools.py [STUDIES]
"""

import math
import sys
from collections import defaultdict
from itertools import product
from random import Random
from typing import NamedTuple

from urusilla_core.analysis.decision import groups
from urusilla_core.study.plan import GUARDED_CALLS, LOOKS


class Setting(NamedTuple):
    tasks: int
    tools: int  # the nth is called 1/n as often as the first
    success: float
    calls_alike: int = 1  # of one tool in one conversation, which fail together in an arm
    broken: float = 0  # the share of the rarest tool's calls that the arm breaks


def is_blocked(rng: Random, setting: Setting) -> bool:
    """Guards come before the first look. An arm is dropped at a look, or blocked at the end."""
    tools = range(setting.tools)
    guards = [tool for tool in tools for _ in range(GUARDED_CALLS // setting.calls_alike)]
    weights = [1 / (tool + 1) for tool in tools]
    drawn = rng.choices(tools, weights, k=setting.tasks // setting.calls_alike)
    calls = []
    for conversation, tool in enumerate([*guards, *drawn]):
        harm = setting.broken if tool == tools[-1] else 0
        ours, theirs = (rng.random() < setting.success * (1 - each) for each in (harm, 0))
        calls += [(tool, groups.Match(conversation, ours, theirs))] * setting.calls_alike
    for share in LOOKS:
        seen = defaultdict(list)
        unsent = math.floor((1 - share) * len(drawn)) * setting.calls_alike
        for tool, match in calls[: len(calls) - unsent]:
            seen[tool].append(match)
        if groups.credibly_worse(seen, groups.TO_DROP_EARLY if unsent else groups.TO_BLOCK):
            return True
    return False


def rate(setting: Setting, studies: int) -> float:
    rng = Random(repr(setting))
    return sum(is_blocked(rng, setting) for _ in range(studies)) / studies


def main(studies: int) -> None:
    for alike in (1, 2, 4):
        designs = product((60, 300), (2, 14, 40), (0.5, 0.8, 0.97))
        rates = {each: rate(each, studies) for each in (Setting(*d, alike) for d in designs)}
        worst = max(rates, key=rates.__getitem__)
        print(f"Harmless arms blocked: {rates[worst]:.1%} at worst, in {worst}", flush=True)
    for success, broken in product((1, 0.9, 0.7), (1, 0.5)):
        setting = Setting(100, 14, success, broken=broken)
        print(f"Harmful arms blocked: {rate(setting, studies):.0%}, in {setting}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
