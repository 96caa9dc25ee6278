"""The audit's advice, held against the ledger of a provider that caches and charges."""

import copy
import json
from pathlib import Path
from random import Random

import pytest

import urusilla_core
from support import airline, hosted
from support.agents import said, tool
from support.apps import write_log
from support.ledger import RULES, billed, lookups, with_clock
from urusilla_core import Policy

pytestmark = pytest.mark.usefixtures("data")
IN_MEMORY = {"prompt_cache_retention": "in_memory"}
SONNET, MARK = "claude-sonnet-4-5", {"cache_control": {"type": "ephemeral"}}


class Audited:
    """A log of these calls and its audit, whose bill is the provider's."""

    def __init__(self, calls, **options):
        self.calls, self.options = list(calls), options
        self.log, provider = billed(self.calls, **options)
        self.ledger = provider.ledger
        self.found = urusilla_core.audit(self.log, write_policy="policy.toml")
        self.advice, self.cache = self.found["advice"], self.found["cache"]
        assert self.found["cost"]["total"] == pytest.approx(self.ledger, rel=1e-6)
        assert Path("policy.toml").exists() == bool(self.advice["ship"])

    def promised(self, name):
        return self.found["policies"][name]["bill_saving_percent"]

    def saved_by(self, policy):
        if isinstance(policy, str):
            policy = Policy(**self.found["policies"][policy]["settings"])
        _, provider = billed(self.calls, "after.jsonl", policy=policy, **self.options)
        return 100 * (1 - provider.ledger / self.ledger)

    def shipped(self):
        """What the written policy truly saves, which must be what was promised."""
        saved = self.saved_by(Policy.load("policy.toml"))
        assert saved == pytest.approx(self.promised(self.advice["ship"]), abs=2)
        return saved

    def edited(self, change):
        records = [json.loads(line) for line in self.log.read_text().splitlines()]
        return urusilla_core.audit(write_log(Path("edited.jsonl"), change(records)))


def marked(bodies):
    return map(Policy(cache="5m").apply, bodies)


def with_system_marked(bodies):
    for body in bodies:
        system, *rest = body["messages"]
        parts = [{"type": "text", "text": system["content"], **MARK}]
        yield body | {"messages": [said("system", parts), *rest]}


def without_marks(records):
    """As many loggers write them."""

    def bare(fields):
        return {key: value for key, value in fields.items() if key not in MARK}

    return json.loads(json.dumps(records), object_hook=bare)


def one_offs(model, count=12):
    return [{"model": model, "messages": [said("user", f"{n} {RULES}")]} for n in range(count)]


def test_marks_save_four_fifths_of_the_airline_agents_bill_on_claude():
    audited = Audited(airline.calls("anthropic", 8), dialect="anthropic", answer=airline.answer)
    assert audited.advice == {
        "ship": "cache",
        "test": "shortest-and-definitions",
        "avoid": "keep-last-3",
        "if_nobody_waits": None,
    }
    assert audited.shipped() == pytest.approx(80, abs=2)
    assert list(audited.cache["lost_by_cause"]) == ["no-marks"]
    assert audited.cache["lost"] / audited.ledger == pytest.approx(0.81, abs=0.02)
    after = urusilla_core.audit("after.jsonl")
    assert after["advice"]["ship"] is None
    assert after["cache"]["lost"] < 0.01 * audited.ledger
    # Dropping it would save the most, and so short a log cannot show that it is never needed.
    assert "transfer_to_human_agents" in audited.found["tools"]
    assert audited.promised("short-and-no-unused-tools") > audited.promised(audited.advice["test"])


@pytest.mark.parametrize("dialect", hosted.PATHS)
def test_a_clock_is_found_and_moving_it_saves_what_was_promised(dialect):
    calls = airline.calls(dialect, 5, system=with_clock())
    audited = Audited(calls, dialect=dialect, answer=airline.answer)
    assert audited.advice["test"] == "move-lines"
    assert audited.found["policies"]["move-lines"]["settings"]["move_lines"] == ["Current time:"]
    assert (
        60 < audited.saved_by("move-lines") == pytest.approx(audited.promised("move-lines"), abs=4)
    )
    assert next(iter(audited.cache["lost_by_cause"])) == "changed-prefix"
    if audited.advice["ship"]:  # the definitions before the clock are long enough for a cache
        assert audited.shipped() > 10


@pytest.mark.parametrize("at_the_end", [False, True])
def test_marks_with_the_clock_left_in_place_are_not_advised_and_cannot_lose(cli, at_the_end):
    audited = Audited(lookups(SONNET, 25, system=with_clock(at_the_end=at_the_end), rows=4))
    assert audited.advice.items() >= {"ship": None, "test": "move-lines", "avoid": None}.items()
    assert -2.5 < audited.saved_by("cache") == pytest.approx(audited.promised("cache"), abs=1)
    assert audited.saved_by("move-lines") > 70
    assert "Current time: 09:00:01" in " ".join(cli("audit", audited.log).out.split())


@pytest.mark.parametrize(("model", "ship"), [("claude-haiku-4-5", None), (SONNET, "cache")])
def test_a_prompt_too_short_for_its_models_cache_is_promised_nothing(model, ship):
    audited = Audited(lookups(model, rows=2))
    assert audited.advice["ship"] == ship
    if ship:
        assert audited.shipped() > 75
    else:
        assert audited.saved_by(Policy(cache="5m")) == audited.cache["lost"] == 0
        assert "cache" not in audited.found["policies"]


@pytest.mark.parametrize(
    ("apart", "lifetime", "cause"),
    [(5, "5m", "no-marks"), (600, "1h", "no-marks"), (7200, None, "expired")],
)
def test_the_marks_last_as_long_as_calls_are_apart(apart, lifetime, cause):
    audited = Audited(lookups(SONNET), apart=apart)
    assert list(audited.cache["lost_by_cause"]) == [cause]
    if lifetime:
        assert Policy.load("policy.toml").settings.cache == lifetime
        assert audited.shipped() > 60
    else:
        assert audited.advice["ship"] is None


def test_only_the_agent_whose_prompts_repeat_gets_marks():
    calls = [("talker", body) for body in lookups(SONNET, 2)]
    calls += [("sorter", body) for body in one_offs(SONNET)]
    calls += [("other", body) for body in lookups("gpt-5", 2)]
    audited = Audited(calls)
    _, fixed = billed(
        [(agent, Policy(cache="5m").apply(body)) for agent, body in calls], "fixed.jsonl"
    )
    assert audited.shipped() > 100 * (1 - fixed.ledger / audited.ledger) + 2


def test_prompts_that_never_repeat_lose_nothing_and_get_no_marks():
    audited = Audited(one_offs(SONNET))
    assert (audited.advice["ship"], audited.cache["lost"]) == (None, 0)


def test_tools_that_come_in_any_order_are_a_change_to_test():
    rng = Random(0)
    calls = (b | {"tools": rng.sample(b["tools"], 14)} for b in airline.calls("chat", 3))
    audited = Audited(calls)
    assert (audited.advice["ship"], audited.advice["test"]) == (None, "tool-order")
    assert (
        70 < audited.saved_by("tool-order") == pytest.approx(audited.promised("tool-order"), abs=2)
    )


def test_marks_on_the_system_prompt_alone_are_told_even_where_the_log_drops_them():
    audited = Audited(with_system_marked(lookups(SONNET)))
    assert audited.shipped() > 35
    for found in (audited.found, audited.edited(without_marks)):
        assert list(found["cache"]["lost_by_cause"]) == ["system-only"]
        promised = found["policies"]["cache"]["bill_saving_percent"]
        assert promised == pytest.approx(audited.promised("cache"), abs=2)


@pytest.mark.parametrize("model", [SONNET, "gpt-5"])
def test_a_cache_that_works_loses_nothing_however_it_is_logged(model):
    audited = Audited(marked(lookups(model)))

    def traces_newest_first(records):
        return records[:3] + [r for at in range(33, 0, -3) for r in records[at : at + 3]]

    for change in (list, without_marks, reversed, traces_newest_first):
        found = audited.edited(change)
        assert (found["cache"]["lost"], found["advice"]["ship"]) == (0, None), change


def test_an_export_that_begins_with_the_newest_call_gets_the_same_promise():
    audited = Audited(lookups(SONNET))
    assert audited.edited(reversed)["policies"] == audited.found["policies"]


def test_new_input_that_the_log_lacks_is_no_miss():
    """Each turn adds a screenshot of 600 tokens, which only the provider counts."""

    def with_screenshots(records):
        for number, record in enumerate(records):
            usage, turn = record["response"]["usage"], number % 6
            usage["prompt_tokens"] += 600 * turn
            usage["total_tokens"] += 600 * turn
            usage["prompt_tokens_details"]["cached_tokens"] += 600 * max(turn - 1, 0)
        return records

    assert Audited(lookups("gpt-5")).edited(with_screenshots)["cache"]["lost"] == 0


def test_misses_cost_what_a_working_cache_would_have_saved():
    _, working = billed(lookups("gpt-5"))
    slow = Audited((b | IN_MEMORY for b in lookups("gpt-5")), apart=600)
    assert slow.cache["lost_by_cause"] == {
        "expired": pytest.approx(slow.ledger - working.ledger, rel=0.03)
    }
    for settings, apart in ({}, 1), ({"prompt_cache_retention": "24h"}, 600):
        unexplained = slow.edited(
            lambda records, settings=settings, apart=apart: [
                each | {"timestamp": 1.79e9 + apart * n, "request": each["request"] | settings}
                for n, each in enumerate(records)
            ]
        )
        assert list(unexplained["cache"]["lost_by_cause"]) == ["unknown"]


def test_the_providers_hits_outrank_the_rule_of_expiry():
    audited = Audited(b | IN_MEMORY for b in lookups("gpt-5"))
    slow = audited.edited(
        lambda records: [r | {"timestamp": 1.79e9 + 600 * n} for n, r in enumerate(records)]
    )
    assert (audited.advice["avoid"], slow["advice"]["avoid"]) == ("keep-last-3", "keep-last-3")
    found = slow["policies"]["keep-last-3"]["bill_saving_percent"]
    assert -20 > found == pytest.approx(audited.promised("keep-last-3"), abs=2)
    assert audited.saved_by("keep-last-3") < -20
    assert slow["cache"]["lost"] == 0


def test_the_providers_misses_outrank_the_rule_too():
    audited = Audited((b | IN_MEMORY for b in lookups("gpt-5")), apart=600)
    quick = audited.edited(
        lambda records: [r | {"timestamp": 1.79e9 + n} for n, r in enumerate(records)]
    )
    assert quick["policies"]["keep-last-3"]["bill_saving_percent"] > 0
    assert audited.saved_by("keep-last-3") > 0


def test_a_log_without_times_says_so_beside_its_promise(cli):
    def untimed(records):
        for record in records:
            del record["timestamp"]
            record["response"].pop("created", None)
        return records

    def uncounted(records):
        return [r | {"response": r["response"] | {"usage": None}} for r in untimed(records)]

    assert Audited(lookups(SONNET)).edited(untimed)["advice"]["ship"] == "cache"
    assert "The log has no times" in cli("audit", "edited.jsonl").out
    Path("policy.toml").unlink()
    cost = Audited(lookups("gpt-5")).edited(uncounted)["cost"]
    assert cost["without_cache"] > 3 * cost["total"]
    shown = " ".join(cli("audit", "edited.jsonl").out.split())
    assert "no times" in shown
    assert f"Without caching it is ${cost['without_cache']:.2f}" in shown


def test_anthropics_endpoint_for_chat_completions_has_no_cache_to_turn_on():
    endpoint = {"endpoint": "https://api.anthropic.com/v1/chat/completions"}
    found = Audited(lookups(SONNET)).edited(lambda records: [r | endpoint for r in records])
    assert found["advice"]["ship"] is None


def test_a_clock_is_left_alone_where_signed_thinking_depends_on_it():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    calls = (body | thinking for body in airline.calls("anthropic", 2, system=with_clock()))
    assert Audited(calls, dialect="anthropic").advice["test"] != "move-lines"


def test_a_format_leaves_what_users_send_alone_unless_the_saving_is_there():
    def as_peers(bodies):
        for body in copy.deepcopy(list(bodies)):
            sent = [m for m in body["messages"] if m["role"] != "assistant"]
            messages = [said("user", m["content"]) if m["role"] == "tool" else m for m in sent]
            yield body | {"messages": messages}

    for calls, applies_to in (lookups("gpt-5"), "results"), (as_peers(lookups("gpt-5")), None):
        settings = Audited(calls).found["policies"]["shortest"]["settings"]
        assert settings.get("format_applies_to") == applies_to


def test_your_own_policy_is_priced_on_the_first_screen_and_kept_in_the_next_command(cli):
    audited = Audited(lookups(SONNET))
    Path("mine.toml").write_text('model = "claude-haiku-4-5"\ncache = "5m"\n')
    found = urusilla_core.audit(audited.log, policy="mine.toml")
    promised = found["policies"]["mine"]["bill_saving_percent"]
    # That model is a third of the price, and does not cache prompts this short.
    assert promised == pytest.approx(audited.saved_by(Policy.load("mine.toml")), abs=2)
    assert "--policy mine.toml" in found["next_command"]
    assert "mine, alone, saves $" in cli("audit", audited.log, "--policy", "mine.toml").out


def test_definitions_that_wait_to_be_found_are_not_counted_as_sent():
    later = [tool(f"rare_{n}", why="string") | {"defer_loading": True} for n in range(50)]
    plain = Audited(lookups("gpt-5", 1)).found
    found = Audited(b | {"tools": b["tools"] + later} for b in lookups("gpt-5", 1)).found
    assert found["tokens"] == plain["tokens"]
    assert found["tools"]["rare_0"]["definition_cost"] == 0
    saved = [each["policies"]["short-definitions"]["input_tokens_saved"] for each in (found, plain)]
    assert saved[0] == saved[1]


@pytest.mark.parametrize("apart", [60, 900])
def test_openai_keeps_a_prefix_for_a_day_so_a_clock_is_worth_as_much_on_sparse_traffic(apart):
    audited = Audited(lookups("gpt-5", 30, 1, with_clock(RULES * 3)), apart=apart)
    assert (
        75 < audited.saved_by("move-lines") == pytest.approx(audited.promised("move-lines"), abs=4)
    )
