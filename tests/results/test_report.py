import csv
import json
import re

import pytest

from support.provider import Reply
from support.scripted import Profile, scripted
from support.studies import sums
from urusilla_core.reporting.views import trials

HOSTILE = '=HYPERLINK("x")</pre><img src=x onerror="document.title=1">[bold red]\x1b[2J\x9b\u202e'
CUT_OFF = """[...document.querySelectorAll("main *")]
  .filter((e) => e.getBoundingClientRect().right > (e.closest("svg") ? 345 : 360))
  .map((e) => e.outerHTML.slice(0, 80))"""


@pytest.fixture
def mixed(study, provider):
    """raw succeeds, json has unknown usage, and urusilla answers with hostile text."""
    tasks = sums(3)
    tasks[0] |= {"id": HOSTILE, "instruction": f"How many? {HOSTILE}"}
    made = study(tasks)
    replies = {"urusilla": Reply(HOSTILE, model=HOSTILE)}
    provider.script = lambda r: (
        replies.get(r.arm)
        or (Reply(made.answer(r), usage=None) if r.arm == "json" else made.answer(r))
    )
    made.run()
    return made


def test_the_terminal_leads_with_cost_per_task_and_shows_text_as_text(mixed, cli):
    shown = cli("report", mixed, "--details").out
    header, _, raw, unknown, failed = shown[shown.index("Arm ") :].splitlines()[:5]
    assert header.split()[:4] == ["Arm", "Tokens", "per", "success"]
    assert raw.split()[1] == f"{mixed.report()['arms']['raw']['tokens_per_safe_task']:.1f}"
    assert (unknown.split()[1], failed.split()[1:3]) == ("unknown", ["no", "success"])
    assert "Bounds, not a measurement" in shown
    for output in (shown, cli("preflight", mixed, "--details").out):
        assert "[bold red]\\x1b[2J" in output
        assert not set(output) & set("\x1b\x9b\u202e")


def test_json_is_alone_on_stdout_and_equals_the_staged_result(mixed, cli):
    staged = json.loads((mixed.run_folder / "result.json").read_text())
    assert json.loads(cli("report", mixed, "--json", "--html", "page.html").out) == staged
    again = cli("run", mixed, "--adapter", "autogen", "--approve", mixed.code, "--json")
    assert json.loads(again.out) == staged


def test_run_shows_progress(study, cli):
    made = study()
    done = cli("run", made, "--adapter", "camel", "--approve", made.preflight()["approval_code"])
    assert "6/6 trials, 6 calls" in done.err


def test_csv_holds_no_formula_and_no_zero_for_unknown(mixed, cli, tmp_path):
    assert cli("report", mixed, "--csv", "trials.csv").status == 0
    with (tmp_path / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 9
    assert rows[0]["task"].startswith("'=HYPERLINK")
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    assert {row["tokens"] for row in rows if row["arm"] == "json"} == {"unknown"}


def test_an_export_replaces_only_an_earlier_export(mixed, cli):
    tasks = (mixed.folder / "tasks.jsonl").read_bytes()
    for flag in ("--html", "--csv"):
        assert [cli("report", mixed, flag, f"out{flag}").status for _ in range(2)] == [0, 0]
        assert cli("report", mixed, flag, mixed.folder / "tasks.jsonl").status == 2
    assert (mixed.folder / "tasks.jsonl").read_bytes() == tasks


def test_the_page_in_a_browser(mixed, cli, tmp_path, browse):
    cli("report", mixed, "--html", "page.html")
    with browse(tmp_path / "page.html") as page:
        assert page.locator("img").count() == 0
        assert page.locator(".headline").inner_text().startswith("No decision")
        assert page.locator("[data-point]").count() == 1
        assert "for want of a cost per success: json and urusilla" in page.inner_text("main")

        page.locator(".trial summary").first.click()
        columns = page.locator(".trial").first.locator("section")
        assert len({columns.nth(n).bounding_box()["y"] for n in range(3)}) == 1
        assert "<img src=x" in columns.nth(2).locator(".reply").inner_text()

        shown = page.locator(".trial:visible")
        page.fill("[name=search]", "SUM-2")
        assert shown.count() == 1
        page.select_option("[name=outcome]", "failure")
        page.select_option("[name=arm]", "raw")
        assert shown.count() == 0
        page.select_option("[name=arm]", "urusilla")
        page.fill("[name=search]", "")
        assert shown.count() == 3


def test_a_large_runs_page_keeps_failures_and_its_filter_survives_back(
    study, provider, cli, tmp_path, browse, monkeypatch
):
    monkeypatch.setattr(trials, "MAX_LISTED_SETS", 5)
    profiles = {"now": Profile(90, wrong=[7]), "b": Profile(60, wrong=[7, 8, 11])}
    made = scripted(study, provider, 12, profiles)
    made.run()
    cli("report", made, "--html", "page.html")
    (tmp_path / "other.html").write_text("<p>elsewhere")
    with browse(tmp_path / "page.html") as page:
        assert "lists 5 of 12 rows" in page.inner_text("main")
        page.select_option("[name=arm]", "b")
        page.select_option("[name=outcome]", "alone")
        page.goto((tmp_path / "other.html").as_uri())
        page.go_back()
        assert page.locator(".trial:visible strong").all_inner_texts() == ["t8", "t11"]


def test_twelve_arms_on_two_models_fit_a_phone_and_print_with_their_charts(
    study, provider, cli, tmp_path, browse
):
    names = [f"an-arm-with-quite-a-long-name-{n}" for n in range(12)]
    models = [{"id": "mini"}, {"id": "big", "prices": {"input": 9, "output": 30}}]
    made = scripted(
        study,
        provider,
        3,
        {name: Profile(100 + n % 3) for n, name in enumerate(names)},
        models=models,
        model={"prices": {"input": 1, "output": 2}},
    )
    made.run(concurrency=8)
    cli("report", made, "--html", "page.html", "--tasks-per-month", 10**9)
    with browse(tmp_path / "page.html") as page:
        page.set_viewport_size({"width": 360, "height": 740})
        page.evaluate("document.querySelector('details').open = true")
        assert page.evaluate(CUT_OFF) == []
        page.emulate_media(media="print")
        assert page.locator(".trial:visible").count() == page.locator(".trial[open]").count()
        assert page.locator(".scatter .point:visible").count() == 24
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 10
        page.emulate_media(media="screen")
