"""Conversion to the Lab's records."""

import json

import pytest

import urusilla_core
from support.provider import Reply
from support.studies import CHOICE, VERDICTS, dialogues
from urusilla_core import InputError
from urusilla_core.base import canonical
from urusilla_core.formats import registry
from urusilla_core.formats.base import Position
from urusilla_core.study.tasks.task import Brief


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
