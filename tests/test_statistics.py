import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.false_passes import false_pass_rates
from support.provider import Reply
from support.studies import sums
from urusilla_core.analysis import statistics
from urusilla_core.analysis.ledger import apportion
from urusilla_core.analysis.statistics import Tally
from urusilla_core.planning.estimates import tasks_for_a_saving


def verdict(candidate, baseline):
    success = statistics.success_difference(candidate, baseline)
    return statistics.verdict(statistics.saving(candidate, baseline), success, 0.01)


def test_tangos_published_example():
    assert statistics.tango(6, 16, 161) == pytest.approx((-0.1240, -0.0054), abs=5e-5)


@pytest.mark.parametrize(
    ("degrees", "quantile"), [(1, 12.7062), (2, 4.3027), (9, 2.2622), (30, 2.0423), (10**5, 1.96)]
)
def test_t_quantiles(degrees, quantile):
    assert statistics.t_quantile(degrees) == pytest.approx(quantile, abs=5e-4)


def test_the_cost_interval_on_a_case_worked_by_hand():
    candidate = [Tally(100, 2, 2), Tally(200, 1, 2), Tally(300, 0, 2)]
    baseline = [Tally(100, 2, 2)] * 3
    # u = (-1.5, 0, 1.5), so V = 2.25/3 + 2/(2.5 * 4), and the ratio is 200/50.
    half = 4.302653 * math.sqrt(0.75 + 0.2)
    saved = statistics.saving(candidate, baseline)
    assert saved.value == pytest.approx(-3)
    assert saved.interval == pytest.approx(
        (1 - 4 * math.exp(half), 1 - 4 / math.exp(half)), rel=1e-5
    )


def test_an_all_success_study_needs_268_tasks():
    assert tasks_for_a_saving(1) == 268
    verdicts = [verdict([Tally(1, 1, 1)] * n, [Tally(1000, 1, 1)] * n) for n in (1, 2, 267, 268)]
    assert verdicts == ["inconclusive"] * 3 + ["saving"]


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
    assert max(false_pass_rates(tasks=100, studies=300)) < 0.08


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
