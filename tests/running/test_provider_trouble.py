"""A provider's trouble is never a format's failure."""

import contextlib

import pytest

import urusilla_core
from support.provider import Reply, error, together
from support.studies import sums
from urusilla_core import RunStopped
from urusilla_core.running.journal.entries import Settled
from urusilla_core.running.journal.index import bill_of
from urusilla_core.running.wire import failures

# No wording that the product knows.
TROUBLES = {
    "quota": error(400, "Konto gesperrt."),
    "forbidden": error(403, "Konto gesperrt."),
    "rate": error(429, "Konto gesperrt.", retry_after=0),
    "outage": error(503, "Konto gesperrt.", retry_after=0),
    "inside 200": Reply(
        body={"error": {"message": "Konto gesperrt.", "code": 502}}, headers={"retry-after": "0"}
    ),
}


def successes(result):
    return [arm["safe_successes"] for arm in result["arms"].values()]


@pytest.mark.parametrize("begins", [1, 8, 40, 58])
@pytest.mark.parametrize("trouble", TROUBLES)
def test_trouble_at_any_point_stops_the_run_and_uses_no_trial(
    study, provider, synthetic, cli, trouble, begins
):
    made = study(sums(20), limits={"retries": 1})
    provider.script = lambda r: TROUBLES[trouble] if r.number >= begins else made.answer(r)
    adapter = "autogen" if begins == 8 else "synthetic"  # when it begins is the core's affair
    command = ("run", made, "--adapter", adapter, "--approve", made.preflight()["approval_code"])
    done = cli(*command)
    assert (done.status, "Konto gesperrt" in done.err) == (4, True)
    assert len(provider.requests) - begins < 20
    assert "call-failed" not in {trial["outcome"] for trial in made.report()["trials"]}
    provider.script = made.answer
    assert (cli(*command).status, successes(made.report())) == (0, [20] * 3)
    assert urusilla_core.verify(made.folder)["complete"]


def test_a_short_outage_that_passes_loses_nothing(study, provider):
    made = study(sums(8), limits={"retries": 1})
    provider.script = lambda r: TROUBLES["outage"] if 5 <= r.number < 15 else made.answer(r)
    assert successes(made.run()) == [8] * 3


def test_a_cap_that_an_outage_used_up_can_be_raised_at_no_cost(study, provider):
    made = study(sums(10))
    provider.script = lambda r: TROUBLES["outage"] if 4 <= r.number < 20 else made.answer(r)
    for cause in ("outage", "raise `retries`"):
        with pytest.raises(RunStopped, match=cause):
            made.run()
    made.change(limits={"retries": 1})
    assert (successes(made.run()), len(provider.requests)) == ([10] * 3, 30 + 16)


@pytest.mark.parametrize("bad", [[3], [0], [11], [4, 5], range(2, 10)], ids=str)
@pytest.mark.parametrize("status", [400, 403])
def test_an_error_that_some_prompts_alone_meet_fails_those_alone(study, provider, bad, status):
    made = study(sums(12))
    answers = [400 + 3 * n for n in bad]
    provider.script = lambda r: (
        error(status, "Nein.") if made.expected(r)["answer"] in answers else made.answer(r)
    )
    for _ in range(2):
        with contextlib.suppress(RunStopped):
            made.run()
    assert (made.report()["complete"], successes(made.report())) == (True, [12 - len(bad)] * 3)


def test_a_timeout_that_keeps_hitting_one_arm_stops_the_run(study, provider):
    made = study(sums(30), model={"timeout_s": 60}, limits={"retries": 1})
    provider.script = lambda r: error(408, retry_after=0) if r.arm == "urusilla" else made.answer(r)
    with pytest.raises(RunStopped, match="`timeout_s`"):
        made.run()
    assert sum(request.arm == "urusilla" for request in provider.requests) == 16
    made.change(model={"timeout_s": 120})
    provider.script = made.answer
    assert (successes(made.run()), len(provider.requests)) == ([30] * 3, 90 + 16)


def test_one_burst_of_rate_limits_stops_nothing(study, provider):
    made = study(sums(10), limits={"retries": 1})
    limited = Reply(status=429, body={}, headers={"retry-after": "0"})
    provider.script = together(24, lambda r: limited if r.number <= 24 else made.answer(r))
    assert successes(made.run(concurrency=24)) == [10] * 3


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ('"retryDelay": "20s"', 20),
        ("try again in 1m3.5s.", 63.5),
        ("Try again in 250ms", 0.25),
        ("retry after 6 seconds", 6),
        ("No.", None),
    ],
)
def test_a_delay_in_the_body(text, seconds):
    assert failures.retry_after({}, text) == seconds


@pytest.mark.parametrize(
    ("more", "wanted"),
    [
        ({"prompt_cache_hit_tokens": 60}, {"cached": 60}),
        ({"cached_tokens": 60, "prompt_tokens_details": {"cached_tokens": 0}}, {"cached": 60}),
        (
            {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 9},
            {"cached": 60, "written": 9},
        ),
        ({"cost": {"total_cost": 0.5}}, {"stated_cost": 0.5}),
        ({"cost_in_usd_ticks": 5 * 10**9}, {"stated_cost": 0.5}),
        (
            {"completion_tokens": 0, "total_tokens": 160, "reasoning_tokens": 60},
            {"total": 160, "reasoning": 60},
        ),
    ],
)
def test_usage_wherever_providers_put_it(more, wanted):
    usage = {"prompt_tokens": 100, "completion_tokens": 5} | more
    bill = bill_of(Settled(1, "reply", "openai", text="x", usage=usage))
    assert {name: getattr(bill, name) for name in wanted} == wanted


def test_a_refusal_that_reports_usage_is_not_free(study, provider):
    made = study(sums(1))
    body = {
        "error": {"message": "Output filtered."},
        "usage": {"prompt_tokens": 90, "completion_tokens": 7},
    }
    provider.script = lambda r: Reply(status=400, body=body) if r.arm == "raw" else made.answer(r)
    assert made.run()["arms"]["raw"]["total_tokens"] == 97


def test_json_mode(study, provider, adapter):
    study(sums(1), constrained_output="json").run(adapter)
    assert [r.body["response_format"] for r in provider.requests] == [{"type": "json_object"}] * 3


def test_a_schema_that_cannot_be_strict_draws_a_warning(study):
    task = sums(1)[0] | {"answer_schema": {"type": "object", "properties": {"answer": {}}}}
    assert "cannot be sent as strict" in str(
        study([task], constrained_output=True).preflight()["warnings"]
    )
