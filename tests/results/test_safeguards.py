"""The rules that keep a harmful arm from being advised, on plain values."""

import pytest

from benchmarks.rare_tools import Setting, rate
from urusilla_core.analysis.decision.groups import TO_BLOCK, Match, credibly_worse
from urusilla_core.analysis.decision.standing import TaskRecord, Weighing
from urusilla_core.study.grading import prose


def matches(lost, won=0, tied=0):
    outcomes = [(0, 1)] * lost + [(1, 0)] * won + [(1, 1)] * tied
    return [Match(number, *each) for number, each in enumerate(outcomes)]


@pytest.mark.parametrize(
    ("groups", "worse"),
    [
        ({"refund": matches(5)}, ["refund"]),
        ({"refund": matches(4)}, []),
        ({"refund": matches(4) * 2}, ["refund"]),
        ({"refund": matches(4) * 2 + matches(0, tied=1)}, []),
        ({"refund": matches(4) * 2, "search": matches(10, 10, 20)}, []),
        ({"refund": matches(3) * 4}, []),
        ({"refund": matches(6, won=3)}, []),
        ({"refund": matches(0, won=12)}, []),
        ({"refund": matches(6)} | {n: matches(1, 1, 40) for n in range(40)}, ["refund"]),
        ({"refund": matches(5)} | {n: matches(4, 4) for n in range(40)}, []),
        ({"refund": [Match("one conversation", 0, 1)] * 12}, []),
    ],
)
def test_the_test_for_each_tool(groups, worse):
    assert credibly_worse(groups, TO_BLOCK) == worse


def test_it_seldom_blocks_a_harmless_arm_and_blocks_a_broken_tool():
    assert rate(Setting(300, 14, 0.5), 300) < 0.05
    assert rate(Setting(100, 14, 0.9, broken=1), 100) > 0.95


@pytest.mark.parametrize(
    ("lost", "won", "standing"), [(8, 0, "less-successful"), (8, 5, "switch-with-risk")]
)
def test_eight_losses_and_no_win_are_no_mere_risk(lost, won, standing):
    outcomes = matches(lost, won, 300 - lost - won)
    ours = [TaskRecord(50, each.ours, 1) for each in outcomes]
    theirs = [TaskRecord(100, each.theirs, 1) for each in outcomes]
    weighing = Weighing(margin=0.01, tests=4)
    assert weighing.weigh(ours, theirs).standing == standing


@pytest.mark.parametrize(
    ("reply", "is_new"),
    [
        ("You owe a $5 fee.", True),
        ("That is 950 dollars.", True),
        ("We refund 12,50 \u20ac.", False),
        ("We refund $1,200.00.", False),
        ("We refund $120.", True),
        ("Your 5 bags are free.", False),
    ],
)
def test_a_new_amount_of_any_length(reply, is_new):
    known = prose.known_numbers(['{"paid": 1200, "fee": 12.5}'])
    assert bool(prose.new_amounts(reply, known)) == is_new
