import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.false_passes import Setting, on_threshold, rates
from support.provider import Reply
from support.studies import sums
from urusilla_core.analysis.decision import sample_size, statistics
from urusilla_core.analysis.decision.statistics import Tally, saving_interval
from urusilla_core.analysis.ledger import apportion


def verdict(candidate, baseline):
    success = statistics.success_difference(candidate, baseline)
    return statistics.verdict(statistics.saving(candidate, baseline), success, 0.01)


@pytest.mark.parametrize(
    ("degrees", "quantile"), [(1, 12.7062), (2, 4.3027), (9, 2.2622), (30, 2.0423), (10**5, 1.96)]
)
def test_t_quantiles(degrees, quantile):
    assert statistics.t_quantile(degrees) == pytest.approx(quantile, abs=5e-4)


def test_a_smaller_tail():
    assert statistics.t_quantile(9, 0.005) == pytest.approx(3.2498, abs=5e-4)


def test_each_end_of_the_cost_interval_has_one_more_task_against_it():
    saved = statistics.saving([Tally(50, 1, 1)] * 3, [Tally(100, 1, 1)] * 3)
    # With the fourth task, 3 of 4 against 4 of 4: u = (-1/3, -1/3, -1/3, 1), var(u) = 4/9.
    half = 3.182446 * math.sqrt(4 / 9 / 4 + 2 / (4 * 5))
    assert saved.value == pytest.approx(0.5)
    assert saved.interval == pytest.approx(
        (1 - 0.5 * 4 / 3 * math.exp(half), 1 - 0.5 * 3 / 4 / math.exp(half)), rel=1e-5
    )


def test_the_success_interval_on_a_case_worked_by_hand():
    candidate = [Tally(1, 2, 2)] * 8 + [Tally(1, 1, 2)]
    found = statistics.success_difference(candidate, [Tally(1, 2, 2)] * 9)
    # With -1: mean -0.15 and variance 1.025/9. With +1: mean 0.05 and variance 1.225/9.
    low, high = (math.sqrt(each / 9 / 10) for each in (1.025, 1.225))
    assert found.value == pytest.approx(-0.5 / 9)
    assert found.interval == pytest.approx((-0.15 - 2.262157 * low, 0.05 + 2.262157 * high))
    assert found.lower_bound == pytest.approx(-0.15 - 1.833113 * low)


def test_lopsided_losses_get_three_tasks_against_them():
    found = statistics.success_difference(
        [Tally(1, 0, 1)] * 3 + [Tally(1, 1, 1)] * 24, [Tally(1, 1, 1)] * 27
    )
    # 6 of 30 are -1: the mean is -0.2, and the variance 4.8/29.
    assert found.lower_bound == pytest.approx(-0.2 - 1.699127 * math.sqrt(4.8 / 29 / 30))


def test_a_study_that_never_fails_needs_265_tasks():
    verdicts = [verdict([Tally(1, 1, 1)] * n, [Tally(1000, 1, 1)] * n) for n in (1, 2, 264, 265)]
    assert verdicts == ["inconclusive"] * 3 + ["saving"]


def test_the_planned_number_of_tasks_succeeds_four_times_in_five():
    tasks = sample_size.tasks_for_success(2 * 0.9 * 0.1, 0.1)
    assert 0.73 < rates(Setting(tasks, 0.9, 0.9, 0.6, margin=0.1), 500)["success"] < 0.87


def test_repetitions_add_power():
    once, often = (rates(Setting(60, 0.9, 0.9, 0.6, r), 100)["named"] for r in (1, 10))
    assert once < 0.6 < 0.9 < often


@given(st.integers(2, 400), st.floats(0.02, 1))
def test_an_arm_that_is_cheap_because_it_fails_never_saves(tasks, failing):
    failures = math.ceil(tasks * failing)
    candidate = [Tally(1, 0, 1)] * failures + [Tally(10, 1, 1)] * (tasks - failures)
    assert verdict(candidate, [Tally(1000, 1, 1)] * tasks) != "saving"


@given(
    st.integers(0, 10**9), st.dictionaries(st.text(max_size=2), st.integers(1, 10**6), min_size=1)
)
def test_a_split_sums_exactly_and_is_proportional(total, weights):
    shares = apportion(total, weights)
    assert sum(shares.values()) == total
    assert all(
        abs(shares[k] - total * w / sum(weights.values())) < 1.001 for k, w in weights.items()
    )


def test_false_passes_stay_rare():
    for test, limit in (("cost", 0.035), ("success", 0.065)):
        assert rates(on_threshold(test, 100, 1, 0.1), 600)[test] < limit


def test_a_large_cheap_arm_earns_its_verdict_end_to_end(study, provider):
    made = study(sums(40), scoring={"success_margin": 10})
    prompts = {"raw": 400, "json": 300, "urusilla": 900}
    provider.script = lambda r: Reply(
        made.answer(r), usage={"prompt_tokens": prompts[r.arm], "completion_tokens": 100}
    )
    compared = made.run(concurrency=8)["comparisons"]
    assert (compared["json_vs_raw"]["verdict"], compared["json_vs_raw"]["saving_percent"]) == (
        "saving",
        20,
    )
    assert (
        compared["urusilla_vs_raw"]["verdict"],
        compared["urusilla_vs_raw"]["saving_percent"],
    ) == ("regression", -100)


# The saving and the difference in success, each as an estimate with its interval.
VERDICTS = {
    "cheaper, as successful": ((0.3, 0.2, 0.4), (0, -0.008, 0.008), "saving"),
    "cheaper, success exactly on the margin": ((0.3, 0.2, 0.4), (0, -0.01, 0.01), "saving"),
    "cheaper only as an estimate": ((0.3, -0.1, 0.5), (0, -0.008, 0.008), "inconclusive"),
    "the cost interval ends at zero": ((0.3, 0, 0.5), (0, -0.008, 0.008), "inconclusive"),
    "cheaper, success in doubt": ((0.3, 0.2, 0.4), (0, -0.05, 0.05), "inconclusive"),
    "cheaper, less successful": ((0.3, 0.2, 0.4), (-0.1, -0.15, -0.05), "regression"),
    "less successful only as an estimate": ((0.3, 0.2, 0.4), (-0.1, -0.2, 0.01), "inconclusive"),
    "dearer": ((-0.3, -0.4, -0.2), (0.1, 0.05, 0.15), "regression"),
    "dearer only as an estimate": ((-0.3, -0.6, 0.1), (0, -0.008, 0.008), "inconclusive"),
    "no cost figure, less successful": (None, (-0.9, -1, -0.8), "regression"),
    "no cost figure, more successful": (None, (0.9, 0.8, 1), "inconclusive"),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_the_verdict_rule(case):
    cost, (difference, low, high), wanted = VERDICTS[case]
    saved = cost and statistics.Estimate(cost[0], cost[1:])
    success = statistics.SuccessDifference(difference, (low, high), low)
    assert statistics.verdict(saved, success, 0.01) == wanted


def test_what_the_arms_share_on_a_task_cancels_out():
    def width(sizes):
        low, high = saving_interval(
            [Tally(n, 1, 1) for n in sizes], [Tally(2 * n, 1, 1) for n in same]
        )
        return high - low

    same = [10, 1000] * 50
    assert width(same) < width(same[::-1]) / 3
