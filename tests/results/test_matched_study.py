"""What a new user is told before and after the default study of raw, JSON and Urusilla."""

import re
from pathlib import Path

import pytest

import urusilla_core
from support.provider import Reply
from support.studies import sums
from urusilla_core import InputError

pytestmark = pytest.mark.usefixtures("synthetic")


def test_preflight_and_convert_name_all_that_a_lab_record_lacks(study, cli):
    made = study()
    teaching, operator = made.preflight()["lab_record_needs"]
    assert ('teaching = "capsule"' in teaching, "[operator]" in operator) == (True, True)
    assert re.search(
        r'Lab record.*teaching = "capsule".*\[operator\]', cli("preflight", made).words
    )
    made.run("synthetic")
    with pytest.raises(InputError, match=r'(?s)teaching = "capsule".*\[operator\]'):
        urusilla_core.convert(made.folder, to="agent-result", output="record.json")


def test_a_study_that_preflight_calls_ready_converts(study, capsule):
    made = study(operator={"id": "me"}, **capsule)
    assert made.preflight()["lab_record_needs"] == []
    made.run()
    urusilla_core.convert(made.folder, to="agent-result", output="record.json")
    assert "agent-result" in urusilla_core.validate("record.json")


def test_preflight_says_that_three_tasks_can_show_nothing(study, cli):
    said = cli("preflight", study(sums(3))).words
    assert ("3 tasks can show nothing" in said, "percentage points" in said) == (True, False)


def test_replies_that_are_cut_off_lead_the_report_with_their_remedy(study, provider, cli):
    made = study(sums(5))
    provider.script = lambda _: Reply('{"ans', finish_reason="length")
    assert made.run("synthetic")["common_failure"] == {"cause": "cut-off", "trials": 15, "of": 15}
    said = cli("report", made).words
    assert "15 of 15 trials failed because the reply was cut off at the output limit" in said
    assert ("max_output_tokens" in said, "add tasks" in said.lower()) == (True, False)


def test_terminal_and_page_open_with_each_arm_beside_the_baseline(study, provider, cli, browse):
    made, tokens = study(sums(30)), {"raw": 100, "json": 114, "urusilla": 591}
    provider.script = lambda r: Reply(
        made.answer(r), usage={"prompt_tokens": tokens[r.arm] - 10, "completion_tokens": 10}
    )
    assert made.run("synthetic", concurrency=8)["recommendation"]["action"] == "keep"
    done = cli("report", made, "--html", "page.html")
    assert len(done.out.splitlines()) <= 30
    with browse(Path("page.html").resolve()) as page:
        page.set_viewport_size({"width": 1280, "height": 720})
        box = page.locator("table").first.bounding_box()
        assert box["y"] + box["height"] < 720
        for text in (done.words, " ".join(page.inner_text(".verdict").split())):
            assert re.search(r"raw 100.* json 114.* urusilla 591", text)
            assert ("(+14%)" in text, "(+491%)" in text, "teaching" in text) == (True,) * 3
        top, middle, bottom = sorted(p.bounding_box()["y"] for p in page.locator(".point").all())
        # On the chart's scale -14% lies at 14, -100% at 100, and -491% at 100 * log2(5.91).
        assert (bottom - top) / (middle - top) == pytest.approx(256.3 / 14, rel=0.1)
