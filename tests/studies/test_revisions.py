"""An edited study pays only for calls that no earlier revision finished."""

import shutil

import pytest

import urusilla_core
from support.processes import Command
from support.provider import Provider, error
from support.studies import dialogues, lookups
from urusilla_core import RunStopped

TASKS = lookups(6)
BASE = {"formats": ["python", "json", "csv"], "model": {"prices": {"input": 1, "output": 2}}}
# The edit, the requests that it sends, and what the result says of it.
EDITS = {
    "timeout": ({"model": {"timeout_s": 90}}, 0, "timeout_s changed from 600.0 to 90.0"),
    "retries": ({"limits": {"retries": 2}}, 0, "retries changed from 0 to 2"),
    "repairs": ({"limits": {"repairs": 1}}, 0, "repairs changed"),
    "prices": ({"model": {"prices": {"input": 3, "output": 4}}}, 0, "prices changed"),
    "margin": ({"scoring": {"success_margin": 5}}, 0, "success_margin changed from 1.0 to 5.0"),
    "baseline": ({"baseline": "csv"}, 0, 'baseline changed from "python" to "csv"'),
    "an answer": (
        [TASKS[0] | {"expected": {"city": "Rome"}}, *TASKS[1:4]],
        0,
        "1 task(s) got another",
    ),
    "rows moved and renamed": ([t | {"id": None} for t in TASKS[3::-1]], 0, ""),
    "a task removed": (TASKS[:3], 0, "1 task(s) removed"),
    "tasks added": (TASKS, 6, "2 task(s) added"),
    "a task repeated": ([TASKS[0] | {"id": "again"}, *TASKS[:4]], 3, "1 task(s) added"),
    "an arm added": ({"formats": [*BASE["formats"], "toon"]}, 4, "arms added: toon"),
    "an arm renamed": (
        {"formats": ["python", "json"], "arms": {"rows": {"format": "csv"}}},
        0,
        "arms removed: csv",
    ),
    "an arm's twin": ({"arms": {"rows": {"format": "csv"}}}, 4, "arms added: rows"),
    "a model added": ({"models": [{"id": "a"}, {"id": "b", "name": "b"}]}, 12, "csv@b"),
    "a repetition": ({"repetitions": 2}, 12, "repetitions changed from 1 to 2"),
    "the seed": ({"seed": 1}, 12, "seed changed"),
    "the temperature": ({"model": {"temperature": 1}}, 12, "temperature changed"),
    "the output limit": ({"model": {"max_output_tokens": 99}}, 12, "max_output_tokens changed"),
    "the system prompt": ({"system": "Be brief."}, 12, "system changed"),
    "the contract": ({"contract": "example"}, 12, "the contract changed in 12 prompt(s)"),
    "constrained output": ({"constrained_output": True}, 12, "constrained_output changed"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_sends_only_what_is_new(study, provider, edit, tmp_path):
    change, requests, noted = EDITS[edit]
    made = study(TASKS[:4], **BASE)
    first, first_folder = made.run(), made.run_folder
    made.write_tasks(change) if isinstance(change, list) else made.change(**change)
    planned = made.preflight()["new_calls"]
    result = made.run()
    assert len(provider.requests) - 12 == planned["autogen"] == requests
    assert result["calls"] == result["reused_calls"] + requests == planned["camel"]
    assert [each["complete"] for each in result["revisions"]] == [True, True]
    assert noted in "; ".join(result["revisions"][1]["changes"])
    assert urusilla_core.report(first_folder) == first
    assert urusilla_core.verify(shutil.copytree(made.run_folder, tmp_path / "alone"))["complete"]
    assert made.preflight()["new_calls"]["autogen"] == 0


def test_a_new_answer_and_new_prices_are_applied_to_the_old_replies(study):
    made = study(TASKS[:2], **BASE)
    before = made.run()["arms"]["csv"]
    made.write_tasks([TASKS[0] | {"expected": {"city": "Rome"}}, TASKS[1]])
    made.change(model={"prices": {"input": 2, "output": 4}})
    after = made.run()["arms"]["csv"]
    assert (before["safe_successes"], after["safe_successes"]) == (2, 1)
    assert float(after["cost"]) == 2 * float(before["cost"])


def test_raising_retries_sends_the_calls_that_got_no_reply(study, provider):
    made = study(dialogues(3, 2))
    faults = {1: error(500), 5: error(400), 9: error(429, retry_after=0)}
    provider.script = lambda request: faults.get(request.number) or made.answer(request)
    made.run()
    sent = len(provider.requests)
    made.change(model={"timeout_s": 90})
    assert (made.run()["complete"], len(provider.requests)) == (True, sent)
    made.change(limits={"retries": 1})
    planned = made.preflight()["new_calls"]["autogen"]
    arms = made.run()["arms"].values()
    assert len(provider.requests) == sent + planned == 18 + 3
    assert [arm["safe_successes"] for arm in arms] == [3, 3, 3]
    assert sum(arm["unknown_calls"] for arm in arms) == 1  # the 500 stays unknown
    made.change(limits={"retries": 0}, model={"timeout_s": 80})
    assert [arm["safe_successes"] for arm in made.run()["arms"].values()] == [3, 3, 3]
    assert (len(provider.requests), urusilla_core.verify(made.folder)["complete"]) == (21, True)


@pytest.mark.parametrize("ceiling", [{"max_calls": 6}, {"max_tokens": 1800}, {"max_cost": 0.0021}])
def test_reused_calls_count_against_the_ceilings(study, provider, ceiling):
    made = study(TASKS, limits=ceiling, **BASE)
    sent = []
    for timeout in (90, 80):
        made.change(model={"timeout_s": timeout})
        with pytest.raises(RunStopped, match=next(iter(ceiling))):
            made.run()
        sent.append(len(provider.requests))
    assert 0 < sent[0] == sent[1] == made.report()["reused_calls"]


def test_undoing_an_edit_takes_back_what_the_later_revision_sent(study, provider):
    made = study(TASKS[:2], **BASE)
    provider.script = lambda r: error(401) if r.number == 3 else made.answer(r)
    with pytest.raises(RunStopped):
        made.run()
    for timeout in (90, None):
        made.change(model={"timeout_s": timeout})
        assert (made.run()["complete"], len(provider.requests)) == (True, 7)
    assert urusilla_core.verify(made.folder)["complete"]


def test_another_endpoint_needs_the_users_word(study, provider):
    made = study(TASKS[:1], **BASE)
    made.run()
    with Provider(made.answer) as moved:
        made.change(model={"base_url": moved.url})
        summary = made.preflight()
        assert summary["new_calls"]["autogen"] == 3
        assert f'same_model_as = "{provider.url}"' in " ".join(summary["warnings"])
        made.change(model={"same_model_as": provider.url})
        assert (made.run()["reused_calls"], moved.requests) == (3, [])


def test_preflight_says_when_a_new_task_changes_the_others_prompts(study):
    made = study(TASKS[:2], **BASE)
    made.run()
    made.write_tasks([*TASKS[:2], TASKS[2] | {"expected": {"city": None}}])
    assert "The contract changed in 6 prompt(s)" in " ".join(made.preflight()["warnings"])


NULL_ANSWER = [*TASKS[:2], TASKS[2] | {"expected": {"city": None}}]
TWO_MODELS = [{"id": "a"}, {"id": "b", "name": "b"}]


@pytest.mark.parametrize(
    ("settings", "edit", "warning"),
    [
        ({"constrained_output": True, "contract": ""}, NULL_ANSWER, "contract changed in 4 prompt"),
        ({"constrained_output": True}, {"constrained_output": "json"}, "`constrained_output`"),
        (
            {"models": TWO_MODELS},
            {"models": [TWO_MODELS[0], TWO_MODELS[1] | {"temperature": 1}]},
            "a model's own settings",
        ),
        (
            {"arms": {"rows": {"format": "csv"}}},
            {"arms": {"rows": {"format": "csv", "drop": ["notes"]}}},
            "message changed in 2 prompt(s) of the last run, which are sent again. |",
        ),
        ({"formats": ["urusilla"]}, [t | {"id": None} for t in TASKS[:2]], "message ids derive"),
    ],
)
def test_preflight_says_why_calls_are_paid_for_again(study, settings, edit, warning):
    made = study(TASKS[:2], **{"formats": ["json", "csv"]} | settings)
    made.run()
    made.write_tasks(edit) if isinstance(edit, list) else made.change(**edit)
    assert warning in " | ".join([*made.preflight()["warnings"], ""])


def test_preflight_does_not_warn_of_calls_that_an_older_revision_holds(study):
    made = study(TASKS[:1], **BASE)
    for system in ("One.", "Two."):
        made.change(system=system)
        made.run()
    made.change(system="One.")
    made.write_tasks(TASKS[:2])
    summary = made.preflight()
    assert summary["new_calls"]["autogen"] == 3
    assert "sent again" not in " ".join(summary["warnings"])


def test_a_model_that_is_edited_as_it_gets_an_id_is_listed(study):
    made = study(TASKS[:1], **BASE)
    made.run()
    made.change(models=[{"id": "a", "temperature": 1}])
    assert "a: temperature changed from 0.0 to 1.0" in made.preflight()["changes"]


def test_the_code_depends_on_the_files_alone(study):
    made, twin = study(TASKS[:1], **BASE), study(TASKS[:1], folder="twin", seed=1, **BASE)
    twin.run()
    twin.change(seed=0)
    assert made.preflight()["approval_code"] == twin.preflight()["approval_code"]


def test_a_preregistered_study_reuses_nothing(study, provider):
    lab = dict.fromkeys(("hypothesis", "stop_rule", "task_licence", "redaction_policy"), "x")
    made = study(operator={"id": "me"}, lab=lab)
    made.run()
    made.change(model={"timeout_s": 90})
    assert (made.run()["reused_calls"], len(provider.requests)) == (0, 12)


def test_a_damaged_earlier_run_is_named_and_passed_over(study, provider):
    made = study(TASKS[:1], **BASE)
    made.run()
    (made.run_folder / "journal.jsonl").write_text("junk\n")
    made.change(model={"timeout_s": 90})
    assert "cannot be reused" in " ".join(made.preflight()["warnings"])
    assert made.run()["reused_calls"] == 0


@pytest.fixture
def interrupted(study, provider, tmp_path):
    """3 of its 18 calls are made, under a shared ceiling of 24."""
    (tmp_path / "team.toml").write_text("max_calls = 24")
    made = study(TASKS, limits={"shared": "../team.toml"}, **BASE)
    provider.script = lambda r: error(401) if r.number == 4 else made.answer(r)
    with pytest.raises(RunStopped):
        made.run()
    return made


def test_a_copied_study_cannot_cross_a_shared_ceiling(interrupted, provider, tmp_path):
    copy = shutil.copytree(interrupted.folder, tmp_path / "copy")
    assert interrupted.run()["complete"]
    for _ in range(2):
        with pytest.raises(RunStopped, match="shared ceiling"):
            urusilla_core.run_sync(copy, adapter="autogen", approve=interrupted.code)
    assert sum(bool(request.billed) for request in provider.requests) == 24


def test_a_shared_ceiling_counts_a_reused_call_once(interrupted, provider):
    for tasks in (lookups(6), lookups(7), lookups(8)):
        interrupted.write_tasks(tasks)
        assert interrupted.run()["spend"]["earlier_commitments"]["calls"] == 0
    interrupted.write_tasks(lookups(9)[4:])
    with pytest.raises(RunStopped, match="shared ceiling"):
        interrupted.run()
    assert sum(bool(request.billed) for request in provider.requests) == 24


def test_a_copy_does_not_stand_in_for_a_killed_run_that_has_moved(study, provider, tmp_path):
    (tmp_path / "team.toml").write_text("max_calls = 20")
    made = study(TASKS, limits={"shared": "../team.toml", "retries": 1}, **BASE)
    made.preflight()

    def copy_then_kill(request):
        if request.number == 4:
            shutil.copytree(made.folder, tmp_path / "copy")
        if request.number == 13:
            process.kill()
        return made.answer(request)

    provider.script = copy_then_kill
    command = ("run", made, "--adapter", "autogen", "--approve", made.code, "--concurrency", 1)
    with Command(*command) as process:
        process.wait()
    made.folder.rename(tmp_path / "moved")

    def resume(name):
        return urusilla_core.run_sync(tmp_path / name, adapter="autogen", approve=made.code)

    with pytest.raises(urusilla_core.InputError, match="its spend is unknown"):
        resume("copy")
    assert (resume("moved")["complete"], len(provider.requests)) == (True, 19)
    with pytest.raises(RunStopped, match="shared ceiling"):
        resume("copy")
    assert len(provider.requests) <= 20
