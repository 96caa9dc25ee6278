"""RunCase exports, the evidence library and its board."""

import json
import re

import jsonschema
import pytest

import urusilla_core
from support.provider import Reply, error
from support.studies import edit_json, sums
from urusilla_core.base import canonical, redaction

KEY = "sk-planted-0123456789abcdef"


@pytest.fixture
def exported(study, provider, tmp_path):
    made = study(model={"prices": {"input": 1, "output": 2}})
    faults = {1: error(500), 2: Reply('{"answer": 0}'), 3: Reply('{"answer": 400}', usage=None)}
    provider.script = lambda request: faults.get(request.number) or made.answer(request)
    made.run()
    urusilla_core.convert(made.folder, to="runcase", output=tmp_path / "runcase")
    return sorted((tmp_path / "runcase").iterdir())


def test_runcase_declares_gaps_instead_of_zeros(exported, provider):
    documents = [json.loads(path.read_text()) for path in exported]
    runs, scores = documents[::2], documents[1::2]
    assert [run["run_id"] for run in runs] == [score["run_id"] for score in scores]
    assert [score["task_result"].get("score") for score in scores] == [None, 0, 1, 1, 1, 1]
    assert scores[0]["task_result"]["status"] == "not_scored"
    assert len({score["case_id"] for score in scores}) == 2
    for run, request, unknown in zip(runs, provider.requests, [1, 0, 1, 0, 0, 0], strict=True):
        usage = run["resource_usage"]
        assert any(gap["gap_id"] == "usage" for gap in run["capture"]["gaps"]) == unknown
        if unknown:
            assert list(usage) == ["duration_ms"]
        else:
            assert usage["input_tokens"] + usage["output_tokens"] == request.billed
        assert not re.search("token|secret|authorization", json.dumps(run["extensions"]))


def test_runcase_exports_pass_the_published_schemas(exported, data):
    for path in exported:
        document = json.loads(path.read_text())
        schema = json.loads(
            (data / f"runcase/schemas/{document['schema_version']}.schema.json").read_text()
        )
        jsonschema.validate(document, schema, format_checker=jsonschema.FormatChecker())
        urusilla_core.validate(path, schemas=data / "runcase/schemas")


def test_the_six_examples_import_once(data, cli, tmp_path):
    examples = sorted((data / "runcase/examples").iterdir())
    assert "--schemas" in cli("import", *examples).err
    for verb in ("Added", "Already held"):
        assert cli("import", *examples, "--schemas", data / "runcase/schemas").out.count(verb) == 6
        assert len(list((tmp_path / "library").iterdir())) == 6
    stored = {entry["sha256"] for entry in urusilla_core.board()}
    assert stored == {canonical.digest(json.loads(path.read_text())) for path in examples}


def test_a_planted_key_is_masked_and_counts_stay_numbers(data, tmp_path):
    document = json.loads((data / "runcase/examples/agent.run.managed.json").read_text())
    document["goal"]["text"] += f" with {KEY}"
    document["extensions"] = {"api_key": "plain-words", "secret_refs": ["DEPLOY_KEY"]}
    (tmp_path / "run.json").write_text(json.dumps(document))
    urusilla_core.import_files("run.json", schemas=data / "runcase/schemas")
    (path,) = (tmp_path / "library").iterdir()
    stored = json.loads(path.read_text())
    assert KEY not in path.read_text()
    assert stored["document"]["extensions"] == {
        "api_key": "[REDACTED]",
        "secret_refs": ["DEPLOY_KEY"],
    }
    assert (
        stored["document"]["resource_usage"]["input_tokens"]
        == document["resource_usage"]["input_tokens"]
        > 0
    )
    assert urusilla_core.validate(path) == "urusilla-lab-library-entry/1"


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer hunter2hunter2",
        "key=sk-hunter2hunter2",
        "ghp_hunter2hunter2hunter2",
        "postgres://app:hunter2@db/main",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_each_kind_of_secret_is_masked(text):
    masked, found = redaction.mask_text(f"risk-assessment {text} end")
    assert "hunter2" not in masked
    assert masked.startswith("risk-assessment")
    assert (len(found), redaction.mask_text(masked)) == (1, (masked, []))


def test_a_schema_that_points_elsewhere_is_not_followed(exported, cli, provider, tmp_path):
    (tmp_path / "agent.run.v1.schema.json").write_text(json.dumps({"$ref": provider.url}))
    assert "Nothing is fetched" in cli("import", exported[0], "--schemas", tmp_path).err


@pytest.fixture
def library(study, capsule, provider, tmp_path):
    """Two results on the same tasks and model, one on other tasks, and Lab records."""
    paths = []
    for name, count, adapter in (
        ("first", 6, "autogen"),
        ("second", 6, "camel"),
        ("other", 1, "autogen"),
    ):
        made = study(sums(count), folder=name, id=name, operator={"id": "me"}, **capsule)
        made.run(adapter)
        paths.append(made.run_folder / "result.json")
    for to in ("chain", "agent-result", "submission"):
        paths += urusilla_core.convert(tmp_path / "first", to=to, output=tmp_path / f"{to}.json")
    return paths


def test_one_bad_file_stores_nothing_and_a_changed_entry_is_refused(library, cli, tmp_path):
    (tmp_path / "bad.json").write_text("{}")
    assert cli("import", *library, "bad.json").status == 2
    assert "empty" in cli("board").out
    cli("import", library[0])
    edit_json(
        next((tmp_path / "library").iterdir()), lambda entry: entry["document"].update(calls=0)
    )
    assert "changed after import" in cli("board").err


def test_a_key_in_a_chains_public_text_leaves_only_its_digest(library, tmp_path):
    planted = {"public_content": KEY, "content_sha256": canonical.sha256(KEY)}
    edit_json(library[3], lambda chain: chain["hops"][0]["transcript"][0].update(planted))
    (outcome,) = urusilla_core.import_files(library[3])
    assert outcome["redactions"] == ["$.hops[0].transcript[0].public_content"]
    assert KEY not in next((tmp_path / "library").iterdir()).read_text()


def test_the_board_compares_only_like_with_like(library, cli, tmp_path, browse):
    edit_json(library[2], lambda result: result.update(study="../<img src=x>\x1b[2J"))
    cli("import", *library[:2])
    before = {entry["page"] for entry in urusilla_core.board()}
    cli("import", *library)
    assert before < {entry["page"] for entry in urusilla_core.board()}
    shown = cli("board", "--html", "site").out
    assert "REGRESSION" in shown
    assert "NULL" in shown
    assert "\x1b" not in shown
    assert len(list((tmp_path / "site/experiments").iterdir())) == 3
    with browse(tmp_path / "site/index.html") as page:
        assert page.locator("img").count() == 0
        assert sorted(
            table.locator("tbody tr").count() for table in page.locator(".stratum").all()
        ) == [2]
        assert "About Urusilla: it cost more" in page.inner_text("main")
        page.get_by_role("link", name="first", exact=True).click()
        assert page.locator("h2").count() == 4
        page.get_by_role("link", name="Evidence board").click()
        assert page.locator(".experiment").count() == 3


@pytest.mark.parametrize(
    "text",
    [
        json.dumps("keys:\nsk-hidden1234 and\nBearer hidden1234 \tghp_hidden1234567890"),
        '{"api_key":"hidden1234"} OPENAI_API_KEY=hidden1234 Authorization: Basic hidden1234',
        json.dumps('{"password": "hidden1234"}'),
        "hidden</think>",
        "[THINK]hidden[/THINK] <Thought>hidden</Thought> <reasoning>hidden",
    ],
)
def test_public_text_loses_secrets_and_traces_however_spelled(text):
    public, kinds = redaction.for_publication(
        f"kept {text}" if "</think>" not in text else f"{text} kept"
    )
    assert ("kept" in public, "hidden" in public, bool(kinds)) == (True, False, True)
    assert redaction.for_publication(public) == (public, [])


def test_a_secrets_name_covers_what_is_under_it():
    secret = {
        "api_key": {"value": "x"},
        "OPENAI_API_KEY_2": "x",
        "secrets": ["x"],
        "authToken": "x",
    }
    plain = {"tokenizer": "o200k", "authorization": {"authorization_basis": "none"}, "token": 3}
    masked = redaction.mask_document(secret | plain)[0]
    assert '"x"' not in json.dumps(masked)
    assert {name: masked[name] for name in plain} == plain


def test_a_study_or_an_export_imports_as_a_folder(exported, data):
    assert (
        len(urusilla_core.import_files("study", "runcase", schemas=data / "runcase/schemas")) == 13
    )


def test_a_run_that_sent_no_urusilla_is_not_set_beside_one_that_did(study, cli):
    for name, settings in {"sent": {}, "routed": {"route": "adaptive"}}.items():
        (made := study(folder=name, id=name, **settings)).run()
        cli("import", made)
    assert "No two entries are comparable" in cli("board").out
    assert len({each["comparable_within"]["tasks"] for each in urusilla_core.board()}) == 1
