"""`compare` as people use it: open tickets, daily looks, small shares and reused ids."""

import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import httpx
import pytest

import urusilla_core
from support import hosted
from support.agents import said
from support.apps import write_log
from support.ledger import RULES, START
from support.rollouts import Truth, actions_ever, looks
from urusilla_core import conversation, record

SONNET = "claude-sonnet-4-5"


def rollout(count, success, *, saving=0.4, share=0.5, name="log.jsonl", more=lambda *_: {}):
    """`success` is given whether a conversation has the policy, and its number on its side."""
    rng, seen, lines = Random(0), Counter(), []
    for n in range(count):
        has_policy = int((n + 1) * share) > int(n * share)
        prompt = round(1000 * rng.uniform(0.8, 1.2) * (1 - saving if has_policy else 1))
        lines.append(
            {
                "timestamp": START + 60 * n,
                "conversation": n,
                "side": "policy" if has_policy else "unchanged",
                "share": share,
                "policy": "p",
                "model": "gpt-4o",
                "messages": [said("user", f"Ticket {n}.")],
                "response": "Done.",
                "usage": {"prompt_tokens": prompt, "completion_tokens": 1},
                "success": success(has_policy, seen[has_policy]),
            }
            | more(has_policy, n)
        )
        seen[has_policy] += 1
    return write_log(Path(name), lines)


def evenly(percent, n):
    return (n + 1) * percent // 100 > n * percent // 100


def shown(cli, *arguments):
    return " ".join(cli("compare", *arguments).out.split())


@pytest.mark.parametrize(
    ("count", "after", "action"),
    [(500, 74, "hold"), (2500, 74, "undo"), (500, 80, "widen-with-risk"), (8000, 80, "widen")],
)
def test_tickets_that_stay_open_count_as_failures(count, after, action):
    log = rollout(count, lambda has_policy, n: evenly(after if has_policy else 80, n) or None)
    found = urusilla_core.compare(log)
    assert (found["action"], found["too_young"]) == (action, 0)
    assert found["success_points"] == pytest.approx(after - 80, abs=0.1)


def test_a_fall_among_a_few_ratings_is_not_lost_among_the_unrated(cli):
    def rating(has_policy, n):
        return None if n % 15 else evenly(55 if has_policy else 80, n // 15)

    log = rollout(3000, rating, saving=0.7)
    found = urusilla_core.compare(log)
    assert (found["action"], found["success_points"]) == ("undo", pytest.approx(-25, abs=0.5))
    assert "Among conversations with an outcome, success changed by -25" in shown(cli, log)


def test_the_youngest_are_left_out_on_both_sides_and_hide_no_fall(cli):
    def closed(has_policy, n):
        return (n < 500 and evenly(70 if has_policy else 80, n)) or None

    log = rollout(3000, closed)
    found = urusilla_core.compare(log)
    assert (found["action"], found["too_young"]) == ("undo", pytest.approx(2000, abs=2))
    assert found["success_points"] == pytest.approx(-10, abs=0.2)
    assert found["before"]["success_percent"] == 80
    assert "are left out, since few have an outcome yet" in shown(cli, log)


def test_a_later_log_is_not_blamed_for_its_open_tickets():
    def log(name, saving, closed):
        unlabelled = {"side": None, "share": None}
        return rollout(
            600,
            lambda _, n: n < closed or None,
            saving=saving,
            share=1,
            name=name,
            more=lambda *_: unlabelled,
        )

    assert urusilla_core.compare(log("a", 0, 600), log("b", 0.3, 400))["action"] == "widen"


def test_harm_that_begins_late_does_not_pass_for_youth():
    found = urusilla_core.compare(
        rollout(1200, lambda has_policy, n: not has_policy or n < 400 or None)
    )
    assert (found["action"], found["too_young"]) == ("undo", 0)


def test_nor_does_it_in_the_later_of_two_logs():
    def log(name, saving, late):
        unlabelled = {"side": None, "share": None}
        return rollout(
            800,
            lambda _, n: evenly(90 if n < 400 else late, n) or None,
            saving=saving,
            share=1,
            name=name,
            more=lambda *_: unlabelled,
        )

    found = urusilla_core.compare(log("a", 0, 90), log("b", 0.5, 55))
    assert (found["action"], found["too_young"]) == ("undo", 0)


def test_a_few_thumbs_up_get_a_narrower_margin(cli):
    log = rollout(3000, lambda has_policy, n: evenly(3 if has_policy else 4, n) or None, saving=0.8)
    assert urusilla_core.compare(log)["action"] == "hold"
    assert "the limit is narrowed to 0.24 points" in shown(cli, log)


@pytest.mark.parametrize(("failing", "action"), [(30, "undo"), (5, "widen-with-risk")])
def test_logs_that_mark_only_failures_are_read_so(failing, action):
    log = rollout(
        600, lambda has_policy, n: False if evenly(failing if has_policy else 5, n) else None
    )
    found = urusilla_core.compare(log)
    assert (found["action"], found["success_points"]) == (action, 5 - failing)


def test_a_log_whose_periods_each_have_one_side_is_no_rollout():
    def period(_, n):
        return {"side": "policy" if n >= 20 else "unchanged", "share": int(n >= 20)}

    with pytest.raises(urusilla_core.InputError, match="No period of this log"):
        urusilla_core.compare(rollout(40, lambda *_: True, more=period))


def test_outcomes_that_always_came_at_once_are_not_waited_for():
    def log(name, saving, closed):
        path = rollout(600, lambda *_: None, saving=saving, share=1, name=name)
        outcome = {"format": "urusilla-lab-outcome/1", "success": True}
        lines = [
            outcome | {"conversation": n, "at": START + 60 * n + (5 if n else 30_000)}
            for n in range(closed)
        ]
        path.write_text(path.read_text() + "".join(json.dumps(each) + "\n" for each in lines))
        return path

    assert urusilla_core.compare(log("a", 0, 600), log("b", 0.5, 400))["action"] == "undo"


@pytest.mark.parametrize(
    "truth",
    [
        Truth(has_outcomes=False),
        Truth(has_outcomes=False, skew=1.5, share=0.1),
        Truth(0.4, 0.8, 0.06, failures_stay_open=True, days_to_close=2),
    ],
    ids=["no change", "skewed and unequal", "open tickets"],
)
def test_thirty_daily_looks_seldom_give_a_false_better(truth):
    ever = Counter(a for seed in range(30) for a in actions_ever(truth, Random(seed), a_day=10))
    assert ever["widen"] <= 1
    assert truth.fall or ever["undo"] <= 2


def test_an_honest_saving_is_still_found_by_daily_looks():
    truth = Truth(0.31, 0.9, failures_stay_open=True, days_to_close=1)
    last = [list(looks(truth, Random(seed), every=30))[-1][1].action for seed in range(20)]
    assert sum(action.startswith("widen") for action in last) >= 17


def on_claude(
    share, prompt, apart, *, tenants=1, text=True, model=SONNET, baseline=lambda _: RULES * 3
):
    """One call a conversation. Claude's cache lasts five minutes, and OpenAI's a day."""
    provider, rng, lines = hosted.Hosted(), Random(1), []
    for n in range(600):
        provider.now += apart(rng)
        has_policy = rng.random() < share
        system = f"Tenant {rng.randrange(tenants)}. {(prompt if has_policy else baseline)(n)}"
        marked = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
        body = {"model": SONNET, "system": marked, "messages": [said("user", f"Ticket {n}.")]}
        body["model"], dialect = model if has_policy else SONNET, "anthropic"
        if model == "gpt-5":
            body, dialect = (
                {"model": model, "messages": [said("system", system), *body["messages"]]},
                "chat",
            )
        response = provider.exchange(hosted.PATHS[dialect], body)
        side = "policy" if has_policy else "unchanged"
        request = body if text else {"model": SONNET, "messages": [said("user", "?")]}
        labels = {"conversation": n, "side": side, "share": share, "policy": "p"}
        lines.append(
            {"timestamp": START + provider.now, "request": request, "response": response} | labels
        )
    return write_log(Path("log.jsonl"), lines), provider.ledger


def of_length(part):
    return lambda _: (RULES * 4)[: round(part * len(RULES * 3))]


@pytest.mark.parametrize("text", [True, False])
@pytest.mark.parametrize("share", [0.1, 0.9])
@pytest.mark.parametrize(("length", "action"), [(0.85, "widen"), (1.07, "undo")])
def test_a_small_sides_cold_cache_is_not_held_against_it(share, length, action, text):
    ledgers = [on_claude(each, of_length(length), lambda _: 60)[1] for each in (0, 1)]
    log, _ = on_claude(share, of_length(length), lambda _: 60, text=text)
    found = urusilla_core.compare(log)
    assert found["is_cache_projected"]
    assert found["saving_percent"] == pytest.approx(100 - 100 * ledgers[1] / ledgers[0], abs=3)
    assert found["action"] in (action, "hold" if length > 1 else action)
    costs = [found[side]["cost_per_conversation"] for side in ("before", "after")]
    assert max(costs) > 3 * min(costs)  # as billed


@pytest.mark.parametrize("tenants", [1, 12])
@pytest.mark.parametrize(("share", "length", "wrong"), [(0.1, 0.85, "undo"), (0.9, 1.07, "widen")])
def test_nor_is_it_with_random_arrivals_or_a_prompt_for_each_tenant(share, length, wrong, tenants):
    log, _ = on_claude(
        share, of_length(length), lambda rng: rng.expovariate(tenants / 100), tenants=tenants
    )
    found = urusilla_core.compare(log)
    assert found["action"] != wrong
    if tenants > 1:
        assert (found["unclear_because"], found["advised_share"]) == ("cold-cache", 0.5)


def test_at_equal_shares_a_cheap_model_that_cannot_cache_is_no_saving():
    def log(share):
        return on_claude(
            share,
            of_length(0.6),
            lambda rng: rng.expovariate(1 / 125),
            model="claude-haiku-4-5",
            baseline=of_length(0.6),
        )

    (_, before), (_, after) = log(0), log(1)
    found = urusilla_core.compare(log(0.5)[0])
    assert found["after"]["cost_per_conversation"] < found["before"]["cost_per_conversation"]
    assert found["saving_interval"][0] < 100 - 100 * after / before < found["saving_interval"][1]
    assert after > before
    assert not found["action"].startswith("widen")


@pytest.mark.parametrize(("share", "length", "wrong"), [(0.1, 0.85, "undo"), (0.9, 1.15, "widen")])
def test_a_cache_that_lasts_a_day_is_seen_to(share, length, wrong):
    def log(share):
        return on_claude(
            share, of_length(length), lambda rng: rng.expovariate(1 / 14_400), model="gpt-5"
        )

    truth = 100 - 100 * log(1)[1] / log(0)[1]
    found = urusilla_core.compare(log(share)[0])
    assert found["action"] != wrong
    assert found["saving_percent"] == pytest.approx(truth, abs=15)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_policy_that_breaks_the_cache_is_not_excused_by_its_share(share):
    log, _ = on_claude(share, lambda n: f"Time: {n}. {RULES}", lambda _: 120)
    assert urusilla_core.compare(log)["action"] == "undo"


def test_a_fall_within_the_limit_is_no_reason_to_undo(cli):
    log = rollout(2000, lambda has_policy, n: evenly(96 if has_policy else 99, n))
    assert "Better: widen the rollout to more users. It is cheaper. Success fell, but" in shown(
        cli, log, "--margin", 10
    )
    said_then = shown(cli, log, "--margin", 1)
    assert said_then.startswith("Worse: undo the change that your policy file makes. Fewer conv")
    assert "with a share of 0" in said_then
    assert "policy.toml" not in said_then
    assert "app.py" not in said_then


def test_a_dearer_mix_of_models_is_named_as_the_cause(cli):
    def model(has_policy, n):
        return {"model": "gpt-4o" if has_policy and n % 4 == 1 else "gpt-4o-mini"}

    words = shown(cli, rollout(400, lambda *_: True, more=model))
    assert "It costs more." in words
    assert "gpt-4o went from 0% to 50% of the calls" in words


def test_three_hundred_conversations_decide_at_a_stated_risk(cli):
    log = rollout(300, lambda _, n: evenly(90, n), saving=0.31)
    found = urusilla_core.compare(log)
    assert (found["action"], found["verdict"]) == ("widen-with-risk", "unclear")
    risk = -found["success_interval"][0] / 100
    saved = found["before"]["cost_per_conversation"] - found["after"]["cost_per_conversation"]
    assert 0.03 < risk <= 0.1
    assert found["break_even"] == pytest.approx(saved / risk, rel=0.01)
    more = found["conversations_needed"] - 300
    assert found["successes_at_risk"] == pytest.approx(more / 2 * risk, abs=1)
    assert f"If a success is worth over ${found['break_even']:.2g} to you" in shown(cli, log)
    enough = rollout(found["conversations_needed"], lambda _, n: evenly(90, n), saving=0.31)
    assert urusilla_core.compare(enough)["action"] == "widen"


@pytest.mark.parametrize(("after", "share"), [(90, 0.5), (80, None)])
def test_a_small_share_is_raised_to_a_half_unless_the_change_looks_worse(cli, after, share):
    log = rollout(300, lambda has_policy, n: evenly(after if has_policy else 90, n), share=0.1)
    found = urusilla_core.compare(log)
    assert (found["action"], found["advised_share"]) == ("hold", share)
    assert ("set `--share` to 0.5" in found["next_purpose"]) == bool(share)


def _ask(http, text):
    http.post(
        "http://127.0.0.1:1/v1/chat/completions",
        json={"model": "gpt-4o", "messages": [said("user", text)]},
    )


def recorded(name, *, tries=1, text=True):
    provider = hosted.Hosted()

    def serve(request):
        return httpx.Response(
            200, json=provider.exchange(request.url.path, json.loads(request.content))
        )

    with record(name, text=text), httpx.Client(transport=httpx.MockTransport(serve)) as http:
        for _ in range(tries):
            for n in range(40):
                with conversation(n) as ticket:
                    _ask(http, f"Ticket {n}, at {datetime.now(UTC):%H:%M:%S.%f}.")
                    ticket.success = True
    return name


@pytest.mark.parametrize(
    ("names_its_recordings", "text"), [(True, True), (True, False), (False, True)]
)
def test_an_app_that_was_recorded_twice_into_one_log_is_not_dearer(cli, names_its_recordings, text):
    recorded("once.jsonl", text=text)
    for _ in range(2):
        twice = Path(recorded("twice.jsonl", text=text))
    if not names_its_recordings:
        twice.write_text(twice.read_text().replace('"recording"', '"other"'))
    found = urusilla_core.compare("once.jsonl", twice)
    assert (found["cost_growth_percent"], found["after"]["successes"]) == (0, 80)
    assert urusilla_core.audit(twice)["conversations"] == 80
    assert cli("compare", "once.jsonl", twice, "--max-growth", 5).status == 0


def test_an_app_that_asks_everything_twice_is_dearer():
    found = urusilla_core.compare(recorded("once.jsonl"), recorded("retries.jsonl", tries=2))
    assert (found["action"], found["cost_growth_percent"]) == ("undo", 100)


def test_max_growth_guards_the_money(cli):
    def log(name, model="gpt-5-mini", cached=900):
        usage = {"prompt_tokens": 1000, "completion_tokens": 1, "cached_tokens": cached}
        return rollout(
            20, lambda *_: None, name=name, more=lambda *_: {"model": model, "usage": usage}
        )

    def guard(*logs):
        return cli("compare", *logs, "--max-growth", 5)

    assert guard(log("a"), log("same")).status == 0
    assert "cost of a conversation grew by 400%" in guard("a", log("dear", "gpt-5")).err
    assert guard("a", log("uncached", cached=0)).status == 1
    assert guard(log("b", "small"), log("c", "large")).status == 2


def test_the_next_step_is_not_more_conversations_where_they_would_not_help(cli):
    log = rollout(400, lambda *_: True)
    failure = {"format": "urusilla-lab-failure/1", "failure": "HTTP 429"}
    lines = [json.dumps(failure | {"conversation": n}) + "\n" for n in range(1, 60, 2)]
    log.write_text(log.read_text() + "".join(lines))
    words = shown(cli, log)
    assert "The causes: HTTP 429 (30)." in words
    assert "Next, mend the cause of those failures" in words
    unlabelled = {"side": None, "share": None}
    logs = [
        rollout(
            400,
            lambda *_, known=known: known,
            saving=saving,
            share=1,
            name=name,
            more=lambda *_: unlabelled,
        )
        for name, saving, known in (("a", 0, True), ("b", 0.4, None))
    ]
    assert "Next, record both logs with each conversation's `success`" in shown(cli, *logs)
