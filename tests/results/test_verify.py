import json
import shutil

import pytest

import urusilla_core
from support.provider import Reply
from support.studies import edit_json, sums
from urusilla_core import UrusillaError
from urusilla_core.base import canonical


@pytest.fixture
def copied(study, provider, tmp_path):
    """A finished run, away from its study. Entry 4 reserves a call whose usage is unknown."""
    made = study()
    provider.script = lambda r: (
        Reply(made.answer(r), usage=None) if r.number == 2 else made.answer(r)
    )
    made.run()
    return shutil.copytree(made.run_folder, tmp_path / "copy")


def rechained(entries):
    """What a forger would do: make every hash agree again."""
    previous = None
    for seq, entry in enumerate(entries, 1):
        fields = {k: v for k, v in entry.items() if k not in ("digest", "digest_material")}
        fields |= {"seq": seq, "previous_digest": previous}
        previous = canonical.digest(fields)
        yield fields | {"digest_material": canonical.dumps(fields), "digest": previous}


def rewrite(folder, change):
    path = folder / "journal.jsonl"
    entries = change([json.loads(line) for line in path.read_text().splitlines()])
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def with_field(entries, index, **fields):
    return [*entries[:index], entries[index] | fields, *entries[index + 1 :]]


def test_an_honest_copy_verifies_without_a_tokenizer(copied, cli, no_tokenizer):
    rewrite(copied, rechained)
    done = cli("verify", copied)
    assert done.status == 0
    assert "unsigned" in done.out
    assert "all 1 call(s) whose cost is unknown" in done.out


JOURNALS = {
    "edited": (lambda e: with_field(e, 2, text="{}"), "entry 3: its fields differ"),
    "material edited": (
        lambda e: with_field(e, 2, digest_material="{}"),
        "entry 3: its digest is not",
    ),
    "dropped": (lambda e: e[:3] + e[4:], "entry 4: it does not follow"),
    "reordered": (lambda e: [*e[:3], e[4], e[3], *e[5:]], "entry 4: it does not follow"),
    "appended": (lambda e: [*e, e[1]], "entry 15: it does not follow"),
    "appended, rechained": (
        lambda e: rechained([*e, e[1]]),
        "entry 15: it comes after the run finished",
    ),
    "cut off": (lambda e: e[:-3], "entry 12: the tail is cut off"),
    "reply forged": (
        lambda e: rechained(with_field(e, 2, text="{}")),
        r"result.json: \$.journal.digest",
    ),
    "prompt forged": (
        lambda e: rechained(with_field(e, 1, request_sha256="x")),
        "entry 2: its request",
    ),
    "reservation forged": (
        lambda e: rechained(with_field(e, 3, reserved_tokens=1)),
        "entry 4: its reservation",
    ),
    "call invented": (
        lambda e: rechained([*e[:-1], e[1] | {"job": "x"}, e[-1]]),
        "entry 14: it is a call that",
    ),
    "call repeated": (
        lambda e: rechained([*e[:-1], e[1], e[2] | {"call": 14}, e[-1]]),
        "entry 14: it repeats",
    ),
    "trial hidden": (
        lambda e: rechained([*e[:-3], e[-1]]),
        "entry 12: it finishes a run that has work left",
    ),
    "approval forged": (
        lambda e: rechained(with_field(e, 0, approval=e[0]["approval"] | {"code": "0"})),
        "entry 1: it approves another receipt",
    ),
}


@pytest.mark.parametrize("case", JOURNALS)
def test_a_changed_journal_is_found(copied, case):
    change, finding = JOURNALS[case]
    rewrite(copied, change)
    with pytest.raises(UrusillaError, match=finding):
        urusilla_core.verify(copied)


@pytest.mark.parametrize(
    ("name", "change", "finding"),
    [
        (
            "plan.json",
            lambda p: p["tasks"][0]["turns"][0].update(expected={"answer": 1}),
            "not the plan",
        ),
        ("plan.json", lambda p: p["terms"]["ceilings"].update(max_calls=9), "ceilings are not"),
        ("plan.json", lambda p: p.update(note="hello"), "unknown field"),
        ("receipt.json", lambda r: r.update(max_calls=99), "not the receipt"),
        (
            "result.json",
            lambda r: r["arms"]["raw"].update(safe_successes=1),
            "$.arms.raw.safe_successes is 1",
        ),
        ("result.json", lambda r: r["trials"].pop(), "$.trials"),
        ("result.json", lambda r: r.update(complete=1), "$.complete"),
        (
            "result.json",
            lambda r: r["journal"].update(unsettled_calls=[]),
            "whether the call at entry 4 has a known cost",
        ),
    ],
)
def test_a_changed_plan_receipt_or_result_is_found(copied, cli, name, change, finding):
    edit_json(copied / name, change)
    done = cli("verify", copied)
    assert (done.status, finding in done.err) == (2, True), done.err


def test_junk_after_the_last_line_and_a_missing_result_are_found(copied, cli):
    journal = (copied / "journal.jsonl").read_bytes()
    (copied / "journal.jsonl").write_bytes(journal + b'{"seq"')
    assert "entry 15: it was appended" in cli("verify", copied).err
    (copied / "journal.jsonl").write_bytes(journal)
    (copied / "result.json").unlink()
    assert "is missing" in cli("verify", copied).err


def test_only_a_published_digest_catches_a_wholesale_rewrite(copied, cli):
    published = urusilla_core.verify(copied)["journal_digest"]
    assert cli("verify", copied, "--digest", published).status == 0
    rewrite(copied, lambda entries: rechained(with_field(entries, 2, text="{}")))
    (copied / "result.json").write_text(json.dumps(urusilla_core.report(copied)))
    assert cli("verify", copied).status == 0
    assert "not the published digest" in cli("verify", copied, "--digest", published).err


def test_the_studys_own_receipt_is_checked_too(study, cli):
    made = study()
    made.run()
    edit_json(made.folder / "receipt.json", lambda receipt: receipt.update(max_calls=1))
    assert "not the receipt that the plan gives" in cli("verify", made).err


def test_verify_says_when_the_study_has_changed_since_its_run(study, cli, tmp_path):
    made = study()
    made.run()
    made.change(limits={"max_calls": 100})  # a ceiling changes no result
    assert urusilla_core.verify(made.folder)["study_changed"] is False
    assert "have changed" not in cli("verify", made).out

    made.write_tasks(sums(3))
    done = cli("verify", made)
    assert (done.status, "have changed since this run" in done.out) == (0, True)
    (made.folder / "tasks.jsonl").unlink()
    assert urusilla_core.verify(made.run_folder)["study_changed"] is True
    shutil.copytree(made.run_folder, tmp_path / "copy")
    assert urusilla_core.verify(tmp_path / "copy")["study_changed"] is None
