import copy
import json

import pytest

from support.studies import edit_json
from urusilla_core import ValidationError, validate


def edited(base, edits):
    record = copy.deepcopy(base)
    for edit in edits:
        *parents, last = edit["path"]
        target = record
        for step in parents:
            target = target[step]
        if "value" in edit:
            target[last] = edit["value"]
        else:
            del target[last]
    return record


def problems(record):
    try:
        validate(record)
    except ValidationError as error:
        return error.problems or [str(error)]
    return []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("chain", 2000), ("agent-result", 700)])
def test_every_vector_gets_the_labs_verdict(data, name, count):
    bases = json.loads((data / f"vectors/{name}-bases.json").read_text())
    vectors = list(map(json.loads, (data / f"vectors/{name}-edits.jsonl").read_text().splitlines()))
    assert len(vectors) == count
    assert not any(map(problems, bases.values()))
    assert [
        v for v in vectors if bool(problems(edited(bases[v["base"]], v["edits"]))) == v["valid"]
    ] == []


def test_the_labs_template_is_valid(data):
    assert validate(data / "lab/result.template.json") == "urusilla-agent-result/1"


@pytest.fixture
def chain(study, capsule, cli, tmp_path):
    made = study(operator={"id": "me"}, **capsule)
    made.run()
    assert cli("convert", made, "--to", "chain", "--output", "chain.json").status == 0
    return tmp_path / "chain.json"


def test_every_problem_is_reported_with_its_path(chain, cli):
    def damage(record):
        record["chain_id"] = "sk-Not_an_id_but_a_key"
        record["hops"][0]["received_context"]["context_bytes"] = 5.0
        record["hops"][0]["transcript"][1]["sequence"] = 9
        record["chain_summary"]["adopted_hops"] = 1

    edit_json(chain, damage)
    done = cli("validate", chain)
    assert done.status == 2
    assert [line.split(":")[0].strip() for line in done.err.splitlines()[1:]] == [
        "$.chain_id",
        "$.hops[0].received_context.context_bytes",
        "$.chain_summary.adopted_hops",
        "$.hops[0].transcript[1].sequence",
    ]
    assert "sk-Not" not in done.err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("{", '{"notes": "",', 1), "appears twice"),
        (lambda text: text.replace("0.0", "NaN"), "finite"),
        (lambda text: "\ufeff" + text, "byte order mark"),
        (lambda text: text + " " * 2**20, "1 MiB"),
        (lambda text: text.replace("0.0", "[" * 40 + "]" * 40), "nested more than 32"),
        (lambda text: text.replace("0.0", str([0] * 50_000)), "50,000"),
        (lambda text: text.replace("Urusilla", "\\ud800"), "not strict JSON"),
        (lambda text: text.replace("chain/1", "chain/9"), "is unknown"),
        (lambda _: "[]", "names no"),
    ],
)
def test_files_that_are_not_strict_json_are_refused(chain, cli, change, cause):
    chain.write_text(change(chain.read_text()))
    done = cli("validate", chain)
    assert (done.status, cause in done.err) == (2, True), done.err


def test_every_stored_file_names_its_format_and_validates(study, tmp_path):
    (tmp_path / "team.toml").write_text("max_calls = 99")
    made = study(limits={"shared": "../team.toml"})
    made.run()
    stored = [*tmp_path.rglob("*.json"), made.run_folder / "journal.jsonl"]
    assert {validate(path).removeprefix("urusilla-lab-") for path in stored} == {
        *(f"{name}/1" for name in ("receipt", "estimates", "latest", "shared-spend")),
        *("plan/2", "journal/3", "result/3"),
    }


@pytest.mark.parametrize(
    ("name", "edits", "places"),
    [
        (
            "result.json",
            {("arms", "raw", "total_tokens"): 1},
            ["$.arms.raw.ledger", "$.arms.raw.tokens_per_safe_task"],
        ),
        ("result.json", {("arms", "raw", "success_rate"): 7.0}, ["$.arms.raw.success_rate"]),
        ("result.json", {("arms", "raw", "calls"): 10**400}, ["$"]),
        ("result.json", {("calls",): "6", ("complete",): 1}, ["$.calls", "$.complete"]),
        ("receipt.json", {("max_calls",): 99}, ["$.approval_code"]),
        ("plan.json", {("tasks", 0, "turns", 0, "contract"): 5}, ["$.tasks[0]"]),
    ],
)
def test_our_own_files_are_checked(study, name, edits, places):
    made = study()
    made.run()
    record = json.loads((made.run_folder / name).read_text())
    found = problems(edited(record, [{"path": path, "value": v} for path, v in edits.items()]))
    assert sorted(problem.split(":")[0] for problem in found) == places
