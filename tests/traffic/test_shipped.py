"""A study of an app on Claude, whose cache is on already or is about to be."""

import contextlib
import json
import tomllib
from pathlib import Path

import httpx
import pytest

import urusilla_core
from support import helpdesk
from support.agents import acting, call
from support.helpdesk import edit, run
from support.hosted import Hosted, blocks_of
from support.ledger import lookups, with_clock
from urusilla_core import Policy
from urusilla_core.base.toml_file import table_lines

pytestmark = pytest.mark.usefixtures("synthetic", "data")
SONNET, HAIKU = "claude-sonnet-4-5", "claude-haiku-4-5"
CACHE = Policy(cache="5m")


def answer(request):
    has_data = not any("left out" in each.text for each in blocks_of(request))
    return acting(call("get_orders", {"customer": int(has_data)}))


def serve(provider, log, policy=None, share=1, **traffic):
    """The bill for 40 conversations, whose prompts are too short for Haiku's cache."""
    provider.script = hosted = Hosted(answer)
    applied = urusilla_core.use(policy, share=share) if policy else contextlib.nullcontext()
    with urusilla_core.record(log), applied, urusilla_core.agent("desk"), httpx.Client() as client:
        for body in lookups(SONNET, 40, 3, rows=8, **traffic):
            with urusilla_core.conversation(body["messages"][1]["content"]) as ticket:
                client.post(f"{provider.url}/chat/completions", json=body).raise_for_status()
                ticket.success = True
    return hosted.ledger


@pytest.mark.parametrize("in_use", [None, CACHE], ids=["advised", "in use"])
def test_a_winner_keeps_the_cache_and_is_priced_on_top_of_it(provider, cli, in_use):
    cached = serve(provider, "cached.jsonl", CACHE)
    serve(provider, "log.jsonl", in_use)
    urusilla_core.init("study", from_logs="log.jsonl")
    edit("study", "success_margin = 3", "success_margin = 15")
    assert "prompt cache" not in cli("preflight", "study").words
    result = run("study")
    said = cli("report", "study", "--policy", "new.toml").words
    policy = Policy.load("new.toml")
    assert policy.settings.cache == "5m"
    saved = 100 * (1 - serve(provider, "after.jsonl", policy) / cached)
    # Although this provider counts data as far fewer tokens than we do.
    assert result["recommendation"]["saving_percent"] == pytest.approx(saved, abs=3)
    assert said.count("turn on the prompt cache") == 1
    assert "the policy file will also turn on the prompt cache" in said
    assert said.endswith("--policy new.toml --share 0.1 -- python app.py")
    assert serve(provider, "none.jsonl", policy, share=0) == pytest.approx(cached)
    serve(provider, "rollout.jsonl", policy, share=0.5)
    rollout = urusilla_core.compare("rollout.jsonl")
    assert rollout["saving_percent"] == pytest.approx(saved, abs=8)


@pytest.mark.parametrize("has_a_clock", [False, True])
def test_added_tasks_are_priced_as_the_first_were(provider, has_a_clock):
    def prices(folder):
        rows = map(json.loads, Path(folder, "tasks.jsonl").read_text().splitlines())
        return {row["id"]: (row.get("cache"), row.get("cache_under")) for row in rows}

    serve(provider, "log.jsonl", **({"system": with_clock()} if has_a_clock else {}))
    urusilla_core.init("whole", from_logs="log.jsonl")
    urusilla_core.init("grown", from_logs="log.jsonl", tasks=30)
    urusilla_core.init("grown", from_logs="log.jsonl", add=90)
    assert prices("grown") == prices("whole")
    assert sum(each != (None, None) for each in prices("whole").values()) > 100


def test_a_study_prices_the_writes_of_an_hours_cache(provider):
    bills, projections = [], []
    for lifetime in ("5m", "1h"):
        bills.append(serve(provider, f"{lifetime}.jsonl", Policy(cache=lifetime)))
        urusilla_core.init(lifetime, from_logs=f"{lifetime}.jsonl", tasks=40)
        edit(lifetime, 'stop = "early"', 'stop = "never"')
        projections.append(float(run(lifetime)["arms"]["as-is"]["projected"]["cost"]))
    assert projections[1] / projections[0] == pytest.approx(bills[1] / bills[0], rel=0.08)


@pytest.mark.parametrize("in_use", [None, CACHE], ids=["advised", "in use"])
def test_a_smaller_model_that_cannot_cache_is_not_advised(provider, cli, in_use):
    cached = serve(provider, "cached.jsonl", CACHE)
    smaller = serve(provider, "small.jsonl", Policy(cache="5m", model=HAIKU))
    assert smaller > cached
    assert urusilla_core.audit("cached.jsonl")["agents"]["desk"]["smaller_model"] is None
    serve(provider, "log.jsonl", in_use)
    assert HAIKU not in cli("audit", "log.jsonl").words
    urusilla_core.init("study", from_logs="log.jsonl", try_model=HAIKU)
    edit("study", 'stop = "early"', 'stop = "never"')
    edit("study", ', "no-facts"', "")
    result = run("study")
    assert not result["recommendation"]["action"].startswith("switch")
    bill = float(result["arms"][f"use-{HAIKU}"]["projected"]["cost"])
    assert bill == pytest.approx(smaller, rel=0.02)


def test_writing_one_agents_policy_keeps_what_the_others_have(provider):
    serve(provider, "log.jsonl")
    urusilla_core.init("study", from_logs="log.jsonl", agent="desk")
    edit("study", "success_margin = 3", "success_margin = 15")
    run("study")
    old = '[agents.router]\nmodel = "gpt-5-mini"\n[agents.desk]\nkeep_results = 1\n'
    Path("policy.toml").write_text(f'# urusilla-lab-policy/1\ntool_order = "sorted"\n{old}')
    urusilla_core.report("study", policy="policy.toml")
    written = tomllib.loads(Path("policy.toml").read_text())
    assert (written["tool_order"], written["agents"]["router"]) == (
        "sorted",
        {"model": "gpt-5-mini"},
    )
    assert "keep_results" not in json.dumps(written)


def test_the_audit_adds_the_cache_to_a_policy_that_is_in_use(provider):
    Path("policy.toml").write_text('# urusilla-lab-policy/1\nformat = "csv"\n')
    serve(provider, "log.jsonl", Policy.load("policy.toml"))
    urusilla_core.audit("log.jsonl", write_policy="policy.toml")
    written = tomllib.loads(Path("policy.toml").read_text())
    assert written == {"format": "csv", "cache": "5m"}


def test_a_policy_that_the_log_does_not_show_is_replaced_aloud_and_not_lost(provider, caplog):
    serve(provider, "log.jsonl")
    Path("policy.toml").write_text('# urusilla-lab-policy/1\ntool_definitions = "short"\n')
    urusilla_core.audit("log.jsonl", write_policy="policy.toml")
    assert Policy.load("policy.toml").settings == CACHE.settings
    assert "policy.toml will no longer shorten tool definitions" in caplog.text
    assert '# tool_definitions = "short"' in Path("policy.toml").read_text()


def test_a_second_study_builds_on_the_first_winner(provider, caplog):
    first = {"agents": {"clerk": {"format": "csv"}}, "drop_tools": ["unused"], "cache": "5m"}
    teams = (("desk", {"model": helpdesk.LARGE}), ("clerk", {"model": helpdesk.LARGE}))
    with urusilla_core.use(Policy(agents={"clerk": {"reasoning_effort": "low"}})):
        helpdesk.record(provider, "log.jsonl", 70, teams)
    provider.script = helpdesk.script()
    urusilla_core.init("study", from_logs="log.jsonl", agent="desk", try_model=helpdesk.SMALL)
    edit("study", "success_margin = 3", "success_margin = 15")
    run("study")
    Path("policy.toml").write_text("\n".join(["# urusilla-lab-policy/1", *table_lines(first)]))
    for _ in range(2):
        urusilla_core.report("study", policy="policy.toml")
        written = tomllib.loads(Path("policy.toml").read_text())
        assert written.pop("otherwise") == first
        assert written["agents"].pop("desk") == {"model": helpdesk.SMALL}
        assert written == first
    assert "no longer" not in caplog.text


@pytest.mark.parametrize(
    ("policy", "headline"),
    [
        (CACHE, "Better: keep your policy."),
        (Policy(cache="5m", tool_definitions="short", format="csv"), "Unclear: hold."),
        (Policy(cache="5m", reasoning_effort="low"), "Unclear: hold."),
        (Policy(cache="5m", agents={"desk": {"reasoning_effort": "low"}}), "Unclear: hold."),
        (Policy(cache="5m", agents={"idle": {"format": "csv"}}), "Better: keep your policy."),
    ],
)
def test_only_a_policy_that_changes_no_text_needs_no_proof_of_success(
    provider, cli, policy, headline
):
    serve(provider, "before.jsonl")
    serve(provider, "after.jsonl", policy)
    assert cli("compare", "before.jsonl", "after.jsonl").words.startswith(headline)


@pytest.mark.parametrize(
    ("own_key", "needs_study"),
    [('cache = "1h"', False), ('tool_order = "sorted"', True), ('format = "csv"', True)],
)
def test_an_audited_policy_needs_a_study_if_one_agents_table_does(provider, own_key, needs_study):
    serve(provider, "log.jsonl")
    Path("policy.toml").write_text(f'cache = "5m"\n[agents.desk]\n{own_key}\n')
    policies = urusilla_core.audit("log.jsonl", policy="policy.toml")["policies"].values()
    assert [each["needs_study"] for each in policies if each["is_yours"]] == [needs_study]


def test_the_audit_names_a_new_folder_and_a_rollout_that_it_reads(provider, cli):
    policy = Policy(cache="5m", format="csv", otherwise={"cache": "5m"})
    serve(provider, "log.jsonl", policy, share=0.5)
    Path("my-study").mkdir()
    said = cli("audit", "log.jsonl").words
    assert said.endswith("init my-study-2 --from log.jsonl")
    assert "Part of this log has a policy" in said
