"""The whole path on the real model, which is downloaded once."""

import json
import socket
from urllib.parse import urlsplit

import pytest

import urusilla_core
from support.studies import ADAPTERS, lab_process


@pytest.mark.slow
def test_the_demo_runs_both_adapters_on_a_real_model_and_stops_it(tmp_path):
    done = lab_process("demo", "--tasks", 2)
    assert done.returncode == 0, done.stderr
    assert "724 MB" in done.stdout
    assert "proves the path, not the question" in done.stdout

    study = tmp_path / "demo-study"
    for adapter in ADAPTERS:
        (folder,) = study.glob(f"runs/*-{adapter}")
        assert urusilla_core.verify(folder)["complete"]
        arms = urusilla_core.report(folder)["arms"]
        assert arms["raw"]["safe_successes"] > 0
        assert 0 < arms["raw"]["prompt_tokens"] < arms["urusilla"]["prompt_tokens"]

    before, after = (urusilla_core.audit(study / f"{n}.jsonl") for n in ("before", "after"))
    assert (after["applied"]["calls"], before["tools"]["get_orders"]["calls"]) == (2, 2)
    compared = urusilla_core.compare(study / "before.jsonl", study / "after.jsonl")
    assert (compared["paired_tasks"], compared["after"]["calls_counted_by_us"]) == (2, 0)
    for side in ("before", "after"):
        assert f"{compared[side]['tokens_per_conversation']:,.0f} (" in done.stdout

    url = urlsplit(json.loads((study / "plan.json").read_text())["models"][0]["base_url"])
    with socket.create_server((url.hostname, url.port)):  # fails while the model holds the port
        pass


def test_the_demo_leaves_someone_elses_study_alone(study, cli):
    made = study()
    before = (made.folder / "study.toml").read_bytes()
    done = cli("demo", made)
    assert (done.status, "is not the demo's" in done.err) == (2, True)
    assert (made.folder / "study.toml").read_bytes() == before
