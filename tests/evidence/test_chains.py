"""The Lab's chains: gates, adoption and hand-offs."""

import json

import pytest

import urusilla_core
from support.provider import TOOL_CALL, Reply, error
from support.studies import CHOICE, HANDOFF, VERDICTS, dialogues, sums
from urusilla_core import InputError, RunStopped
from urusilla_core.base import canonical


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
