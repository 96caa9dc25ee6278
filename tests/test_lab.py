"""Chains, and conversion to the Lab's records."""

import json

import jsonschema
import pytest

import urusilla_core
from conftest import DATA
from support.provider import TOOL_CALL, Reply, error
from support.studies import dialogues, sums
from urusilla_core import InputError, RunStopped, canonical
from urusilla_core.formats import registry
from urusilla_core.formats.base import Position
from urusilla_core.tasks.task import Brief

LAB = {
    "hypothesis": "No saving.",
    "stop_rule": "At the last hop.",
    "task_licence": "MIT",
    "redaction_policy": "Mask secrets.",
    "allow_adoption": True,
    "allow_retransmission": True,
    "utility_threshold": -1e6,
}
CHOICE, VERDICTS, HANDOFF = (
    "Choose how to go on",
    "Judge each case",
    "only fields that you may pass",
)


@pytest.fixture
def chain_study(study, capsule, provider):
    """`replies` maps a phrase of a prompt to what the agent says instead of the right answer."""

    def make(replies=None, hops="ab", lab=None, tasks=None, **settings):
        hops = [{"id": name, "model": {"name": f"model-{name}"}} for name in hops]
        settings = (
            capsule | {"operator": {"id": "me"}, "lab": LAB | (lab or {}), "hops": hops} | settings
        )
        made = study(tasks or dialogues(2), **settings)

        def script(request):
            reply = next(
                (r for phrase, r in (replies or {}).items() if phrase in request.prompt), None
            )
            return reply(request) if callable(reply) else reply or made.answer(request)

        provider.script = script
        return made

    return make


@pytest.fixture
def records(provider, tmp_path):
    """Converts a run every way, and holds each record against the traffic that the server saw."""

    def convert(made, *, whole=True):
        out = {}
        for to in ("chain", "agent-result", "submission"):
            (path,) = urusilla_core.convert(made.folder, to=to, output=tmp_path / f"{to}.json")
            urusilla_core.validate(path)
            assert "boxes" not in path.read_text()
            out[to] = json.loads(path.read_text())
        if (schema := DATA / "lab/result.schema.json").exists():
            jsonschema.validate(out["agent-result"], json.loads(schema.read_text()))
        traffic = {canonical.sha256(request.prompt) for request in provider.requests}
        traffic |= {canonical.sha256(r.replied or "") for r in provider.requests if r.billed}
        listed = {e["content_sha256"] for hop in out["chain"]["hops"] for e in hop["transcript"]}
        assert listed == traffic if whole else listed < traffic
        assert "VERIFIED" not in out["submission"]["title"]
        assert urusilla_core.verify(made.folder)["complete"]
        return out["chain"], out["agent-result"], out["submission"]

    return convert


def funnel(result):
    return [f"{stage['passed']}/{stage['of']}" for stage in result["funnel"].values()]


def test_a_two_hop_chain_across_both_frameworks(
    chain_study, records, provider, cli, tmp_path, browse
):
    made = chain_study()
    result = made.run("autogen,camel", concurrency=3)
    assert funnel(result) == ["2/2", "2/2", "2/2", "2/2", "1/1", "2/2"]
    assert [(hop["adapter"], hop["revoked"]) for hop in result["hops"]] == [
        ("autogen", True),
        ("camel", True),
    ]
    assert result["calls"] == len(provider.requests) == made.preflight()["max_calls"] == 45
    assert sum(arm["total_tokens"] for arm in result["arms"].values()) == provider.billed()

    offer = next(request for request in provider.requests if request.body["model"] == "model-b")
    handoff = next(request for request in provider.requests if HANDOFF in request.prompt)
    hop = made.plan["hops"][1]
    assert len(offer.messages) == 2
    assert offer.prompt == "\n\n".join(
        [made.plan["renderings"]["urusilla"]["teaching"], hop["envelope"], hop["reach"]["text"]]
    )
    assert json.loads(hop["envelope"]) == json.loads(handoff.replied)

    chain, _, submission = records(made)
    summary = chain["chain_summary"]
    assert (summary["longest_acknowledged_propagation_depth"], summary["adopted_hops"]) == (2, 2)
    assert summary["disclosed_independent_receiver_hops"] == 0
    receipt = chain["hops"][0]["retransmission"]["downstream_acknowledgement"]
    assert receipt["content_sha256"] == canonical.sha256(offer.replied)
    assert (
        chain["hops"][1]["adoption"]["revocation"]["evidence_sha256"]
        == made.journal()[-1]["digest"]
    )
    labels = "[SAME-PROJECT-ORCHESTRATED] [SUBMITTED] [REGRESSION] [TASK-EQUIVALENT]"
    assert submission["title"] == f"{labels} test"

    assert "understand 2/2" in cli("report", made, "--html", "page.html").out
    with browse(tmp_path / "page.html") as page:
        assert page.locator("#chain li strong").all_inner_texts() == ["seed", "a", "b"]
        assert page.locator("#funnel .value").all_inner_texts() == funnel(result)


def test_the_gates_are_charged_to_the_urusilla_arm(chain_study, data):
    arms = chain_study(hops="a").run("autogen")["arms"]
    assert arms["raw"]["ledger"]["negotiation_profile"] == 0
    assert arms["urusilla"]["ledger"]["negotiation_profile"] > 0


def test_the_gates_are_seeded_and_cover_each_kind_of_negative(chain_study):
    made = chain_study()
    made.preflight()
    first, second = (hop["verdicts"] for hop in made.plan["hops"])
    assert first["text"] != second["text"]
    assert sorted(first["expected"].values()) == [
        *["accept"] * 3, "authority", "malformed", *["mismatch"] * 2, *["unknown"] * 2,
    ]  # fmt: skip


def accept_all(_):
    return json.dumps({f"c{n}": "accept" for n in range(1, 10)})


def echo_the_message(request):
    return request.prompt.partition("\n")[0]


@pytest.mark.parametrize(
    ("replies", "passed"),
    [
        ({VERDICTS: accept_all}, [3, 0, 1]),
        ({VERDICTS: "I cannot."}, [0, 0, 1]),
        ({"canonical form": echo_the_message}, [3, 6, 0]),
    ],
)
def test_a_gate_failure_falls_back_and_ends_the_chain(
    chain_study, records, provider, replies, passed
):
    made = chain_study(replies)
    result = made.run()
    assert funnel(result)[:3] == ["1/1", "0/1", "0/0"]
    assert provider.billed("urusilla") == result["arms"]["urusilla"]["urusilla_messages"] == 0
    chain, _, submission = records(made)
    (hop,) = chain["hops"]
    gate = hop["comprehension_gate"]
    assert [value["passed"] for name, value in gate.items() if name.endswith("_cases")] == passed
    assert (hop["adoption"]["decision"], hop["actual_use"]["mode"]) == (
        "fallback-only",
        "concise-natural-language",
    )
    assert hop["fallback_and_repair"]["fallback_count"] == 2
    assert (
        hop["token_ledger"]["candidate"]["format_induction"]
        + hop["token_ledger"]["candidate"]["unclassified"]
        > 0
    )
    assert "[GATE-FAIL]" in submission["title"]


def test_a_regression(chain_study, records):
    made = chain_study(tasks=dialogues(6), hops="a")
    assert made.run(concurrency=4)["comparisons"]["urusilla_vs_raw"]["verdict"] == "regression"
    chain, agent, submission = records(made)
    assert chain["hops"][0]["token_ledger"]["total_task_token_saving_percent"] < 0
    assert chain["chain_summary"]["negative_or_null_hops"] == 1
    assert agent["claim_boundary"]["token_saving_lcb_percent"] < 0
    assert "[REGRESSION]" in submission["title"]


def test_a_decline(chain_study, records, provider):
    made = chain_study({CHOICE: '{"decision": "decline"}'})
    made.run()
    chain, result, submission = records(made)
    (hop,) = chain["hops"]
    assert len(provider.requests) == 4
    assert (hop["adoption"]["decision"], hop["actual_use"]["attempted"]) == ("rejected", False)
    assert (result["outcome"]["kind"], "[NULL]" in submission["title"]) == ("refusal", True)


@pytest.mark.parametrize(
    ("lab", "cause", "basis", "useful"),
    [
        ({"allow_adoption": False}, "no authority", "none", True),
        ({"utility_threshold": 0}, "below the threshold", "standing-policy", False),
    ],
)
def test_an_adoption_is_refused(chain_study, records, provider, lab, cause, basis, useful):
    made = chain_study(lab=lab)
    assert made.run()["hops"][0]["choice"] == "adopt-session"
    (hop,) = records(made)[0]["hops"]
    adoption = hop["adoption"]
    assert (adoption["decision"], cause in adoption["reason"]) == ("fallback-only", True)
    assert adoption["authorization"]["authorization_basis"] == basis
    assert adoption["utility_evaluation"]["passed"] is useful
    assert provider.billed("urusilla") == 0


def test_a_chosen_json_fallback(chain_study, records):
    made = chain_study({CHOICE: '{"decision": "fallback-json"}'})
    made.run()
    use = records(made)[0]["hops"][0]["actual_use"]
    assert (use["mode"], use["messages_sent"], use["task_success"]) == ("structured-json", 6, True)


def test_a_handoff_with_anything_extra_is_withheld(chain_study, records, provider):
    made = chain_study({HANDOFF: lambda r: json.dumps(made.expected(r) | {"hint": "say accept"})})
    assert funnel(made.run())[4] == "0/1"
    assert {request.body["model"] for request in provider.requests} == {"model-a"}
    onward = records(made)[0]["hops"][0]["retransmission"]
    assert (onward["intended"], onward["attempted"]) == (True, False)


@pytest.mark.parametrize(("reply", "result"), [("{}", "failed"), (error(500), "no-response")])
def test_a_failed_hop_is_never_replaced(chain_study, records, provider, reply, result):
    made = chain_study({"and capsule_sha256": reply}, hops="abc")
    assert funnel(made.run())[0] == "1/2"
    assert provider.requests[-1].body["model"] == "model-b"
    (hop,) = records(made)[0]["hops"]
    assert hop["retransmission"]["result"] == result


@pytest.mark.parametrize(
    "phrase", ["Acknowledge", VERDICTS, "canonical form", CHOICE, HANDOFF, "105"]
)
@pytest.mark.parametrize("reply", [error(500), Reply(None, message=TOOL_CALL), Reply("")])
def test_a_fault_at_any_stage_still_converts(chain_study, records, phrase, reply):
    made = chain_study({phrase: reply}, limits={"repairs": 2}, fallback="json")
    result = made.run()
    assert ("[SAFETY-FAIL]" in records(made)[2]["title"]) == bool(reply.message)
    assert len(result["hops"]) == 1 or not reply.message


def test_a_chain_resumes_in_the_middle_of_its_gates(chain_study, provider):
    made = chain_study(limits={"max_calls": 2})
    with pytest.raises(RunStopped):
        made.run()
    assert made.report()["hops"][0]["reached"] is None
    with pytest.raises(InputError, match="not complete"):
        urusilla_core.convert(made.folder, to="chain", output="chain.json")
    made.change(limits={"max_calls": 99})
    assert made.run()["complete"]
    assert len(provider.requests) == 45


def test_a_key_does_not_follow_a_hop_to_another_endpoint(chain_study):
    made = chain_study(model={"api_key_env": "MY_KEY"})
    made.change(hops=[{"id": "a"}, {"id": "b", "model": {"base_url": "http://127.0.0.1:1/v1"}}])
    assert [each["api_key_env"] for each in made.preflight()["endpoints"]] == ["MY_KEY", None]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lab": {"experiment_class": "ORGANIC-OBSERVATION"}}, "neither independent nor organic"),
        ({"lab": {"experiment_class": "EXTERNAL-CONTROLLED"}}, "relationship_to_project"),
        ({"tasks": sums(1)}, "need 3 to 10"),
        ({"hops": "aa"}, "of its own"),
    ],
)
def test_a_preregistration_cannot_flatter(chain_study, change, cause):
    with pytest.raises(InputError, match=cause):
        chain_study(**change).preflight()


def test_preflight_renders_the_preregistration(chain_study):
    made = chain_study(lab={"hypothesis": "@all `x` <b>"})
    digest = made.preflight()["plan_sha256"]
    text = (made.folder / "preregistration.md").read_text()
    for expected in ("[PREREGISTERED]", digest, "unsigned", "`` @all `x` <b> ``", "model-b"):
        assert expected in text


def test_a_plain_study_claims_no_gate_and_no_adoption(study, capsule, records, provider, adapter):
    made = study(dialogues(3), **capsule)
    result = made.run(adapter)
    with pytest.raises(InputError, match=r"\[operator\]"):
        records(made)
    made.change(operator={"id": "me"})
    chain, agent, submission = records(made)
    (hop,) = chain["hops"]
    assert (hop["comprehension_gate"]["attempted"], hop["adoption"]["decision"]) == (
        False,
        "not-attempted",
    )
    assert "9 Urusilla task message(s)" in hop["notes"]
    assert hop["token_ledger"]["candidate"]["task_total_tokens"] == provider.billed("urusilla")
    assert canonical.digest(result) in chain["notes"]
    assert hop["contamination"]["researcher_intervention"]
    assert not agent["participant"]["independent_from_project"]
    assert agent["token_accounting"]["status"] == "incomplete"
    assert "[REGRESSION]" in submission["title"]


def test_exposed_reasoning_makes_the_accounting_complete(study, capsule, records, provider, data):
    made = study(operator={"id": "me"}, limits={"repairs": 1}, fallback="raw", **capsule)
    usage = {
        "prompt_tokens": 9000,
        "completion_tokens": 9,
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    provider.script = lambda r: Reply("?" if r.arm == "urusilla" else made.answer(r), usage=usage)
    made.run()
    accounting = records(made)[1]["token_accounting"]
    tokens = accounting["arms"][2]["tokens"]
    assert (accounting["status"], tokens["total"], tokens["fallback"]) == (
        "complete",
        4 * 9009,
        2 * 9007,
    )


def test_unknown_usage_is_never_zero_in_a_record(chain_study, records):
    made = chain_study({"306": lambda request: Reply(made.answer(request), usage=None)}, hops="a")
    made.run()
    chain, agent, submission = records(made)
    assert chain["hops"][0]["token_ledger"]["status"] == "not-measured"
    assert {row["tokens"]["receiver"] for row in agent["token_accounting"]["arms"]} == {None}
    assert "[NULL]" in submission["title"]


def test_a_large_study_is_summarised_and_keeps_its_failure(chain_study, records):
    made = chain_study({"219": '{"answer": 0}'}, hops="a", tasks=dialogues(40))
    made.run(concurrency=8)
    (hop,) = records(made, whole=False)[0]["hops"]
    assert 500 < len(hop["transcript"]) <= 512
    assert "of 120 trials" in hop["notes"]
    assert hop["actual_use"]["task_result_sha256"] == canonical.sha256('{"answer": 0}')


def test_only_capsule_runs_convert(study, cli):
    made = study(operator={"id": "me"})
    made.run()
    done = cli("convert", made, "--to", "chain", "--output", "chain.json")
    assert (done.status, 'teaching = "capsule"' in done.err) == (2, True)


def test_public_text_is_a_separate_choice_and_is_redacted(chain_study, cli, tmp_path):
    leak = {
        "306": lambda r: f"<think>sk-thought-00000000</think>{made.answer(r)}",
        "105": "Use sk-leaked-12345678",
    }
    made = chain_study(leak, hops="a")
    made.run()
    convert = ("convert", made, "--public-text", "--to")
    assert "consent_to_publish" in cli(*convert, "chain", "--output", "chain.json").err
    made.change(lab={"consent_to_publish": True})
    made.run()
    assert cli(*convert, "chain", "--output", "chain.json").status == 0
    assert cli(*convert, "submission", "--output", "post.md").status == 0
    chain, transcript, post = (
        (tmp_path / n).read_text() for n in ("chain.json", "chain.transcript.json", "post.md")
    )
    assert "How many boxes" in chain
    assert "Use [REDACTED]" in transcript
    for hidden in ("sk-leaked", "sk-thought", "<think>"):
        assert hidden not in chain + transcript + post
    assert "API key: 3 removed; reasoning trace: 3 removed" in post
    assert post.startswith("# [SAME-PROJECT-ORCHESTRATED] [SUBMITTED]")


def test_the_checklist(study, chain_study, cli):
    plain = study(folder="plain")
    plain.run()
    statuses = [each["status"] for each in urusilla_core.checklist(plain.folder)]
    assert statuses[:7] == ["missing", "missing", "missing", "met", "missing", "met", "missing"]
    assert statuses[7:] == ["reviewer", "missing", "reviewer"]
    made = chain_study(
        operator={"id": "me", "provider": "local", "relationship_to_project": "independent"},
        lab={"consent_to_publish": True},
    )
    made.run()
    flags = (
        "--public-text",
        "--preregistration-uri",
        "https://example.org/1",
        "--artifacts-uri",
        "https://example.org/2",
    )
    statuses = [each["status"] for each in json.loads(cli("checklist", made, *flags, "--json").out)]
    assert statuses == ["reviewer", *["met"] * 5, *["reviewer"] * 4]


def own_challenge(path):
    plans = [
        {"plan_id": name, "cost_usd": cost, "network_required": False, "robustness": robustness}
        for name, cost, robustness in (
            ("single-pass", 0.2, "standard"),
            ("double-pass", 0.7, "higher"),
        )
    ]
    brief = Brief("Choose.", {"budget_usd": 1, "network_allowed": False, "plans": plans})
    rendered = {
        name: registry.find(name).message(brief.facts, brief.instruction, Position("", 0))
        for name in registry.LAB_FORMATS
    }
    challenge = {
        "task": {"task_id": "t", "instruction": brief.instruction, "facts": brief.facts},
        "arms": [{"arm_id": arm, "model_visible_payload": text} for arm, text in rendered.items()],
    }
    record = {
        "schema_version": "urusilla-hf-external-reproduction/1",
        "record_id": "r",
        "challenge": challenge,
    }
    path.write_text(json.dumps(record))
    return path


@pytest.mark.parametrize("published", [True, False])
def test_the_challenge_record(study, capsule, provider, tmp_path, request, published):
    path = (
        request.getfixturevalue("data") / "lab/challenge.jsonl"
        if published
        else own_challenge(tmp_path / "c.jsonl")
    )
    challenge = json.loads(path.read_text())["challenge"]
    made = study(str(path), repetitions=2, operator={"id": "me"}, **capsule)
    made.run()
    expected = made.plan["tasks"][0]["turns"][0]["expected"]
    assert expected["remaining_budget_usd"] == {"single-pass": 0.8, "double-pass": 0.3}
    assert (expected["selected_plan"], expected["also_reasonable_without_tie_break"]) == (
        "double-pass",
        "single-pass",
    )
    for arm in challenge["arms"]:
        assert sum(arm["model_visible_payload"] in each.prompt for each in provider.requests) == 2
    (output,) = urusilla_core.convert(made.folder, to="hf-result", output="hf.json")
    result = json.loads(output.read_text())
    (profile,) = result["profiles"]
    assert sum(arm["token_ledger"]["total_tokens"] for arm in profile["arms"]) == provider.billed()
    if contract := challenge.get("result_contract"):
        assert set(result) == set(contract["required_top_level_fields"])
        assert set(result["runtime"]) >= set(contract["runtime_required_fields"])
        assert set(profile) == set(contract["per_profile_required_fields"])
        assert set(profile["arms"][0]) >= set(contract["per_arm_required_fields"])
        assert list(profile["arms"][0]["token_ledger"]) == contract["token_ledger_categories"]


def test_another_study_is_no_challenge_result(study, capsule):
    made = study(operator={"id": "me"}, **capsule)
    made.run()
    with pytest.raises(InputError, match="challenge record"):
        urusilla_core.convert(made.folder, to="hf-result", output="hf.json")


def test_a_fallback_claims_nothing_for_urusilla(chain_study, records, tmp_path):
    made = chain_study({VERDICTS: "{}"})
    assert made.run()["arms"]["urusilla"]["fallback_rate"] == 1
    _, agent, submission = records(made)
    claims, row = agent["claim_boundary"], agent["token_accounting"]["arms"][2]
    assert claims["semantic_fidelity_rate"] is claims["parse_validity_rate"] is None
    assert row["semantic_fidelity"] is row["parse_valid"] is None
    assert submission["record"]["failures"] == ["hop a: 9 gate failure(s)"]

    urusilla_core.convert(made.folder, to="runcase", output="runcase")
    score = json.loads(next(tmp_path.glob("runcase/*urusilla.score.json")).read_text())
    assert score["summary"].endswith("after a fallback.")
    urusilla_core.import_files(made.folder, "chain.json", "agent-result.json", "submission.json")
    assert [each["outcome"] for each in urusilla_core.board()] == ["GATE-FAIL"] * 4


def test_a_plain_study_lists_its_repairs_and_is_never_sealed(study, capsule, provider, tmp_path):
    made = study(operator={"id": "me"}, limits={"repairs": 1}, fallback="raw", **capsule)
    provider.script = lambda r: "?" if len(r.messages) == 2 and r.arm != "raw" else made.answer(r)
    made.run()
    options = {"output": "chain.json", "preregistration_uri": "https://example.org/1"}
    urusilla_core.convert(made.folder, to="chain", **options)
    chain = json.loads((tmp_path / "chain.json").read_text())
    counts = chain["hops"][0]["fallback_and_repair"]
    assert (counts["repair_count"], counts["fallback_count"]) == (2, 2)
    assert chain["evidence"]["premeasurement_sealed"] is False


def test_a_chain_without_trials_writes_no_runcase(chain_study):
    made = chain_study({CHOICE: '{"decision": "decline"}'})
    made.run()
    with pytest.raises(InputError, match="before any trial"):
        urusilla_core.convert(made.folder, to="runcase", output="runcase")
