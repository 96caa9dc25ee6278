"""What each page shows before any scrolling, and figures that are worked out independently."""

import json
import re
from pathlib import Path

import pytest

import urusilla_core
from support.agents import (
    TOOLS,
    AsLogged,
    acting,
    as_reply,
    call,
    edit_study,
    replies_shown,
    run,
    said,
    support,
)
from support.apps import write_log
from urusilla_core.reporting.blocks import Bar, Bars, Card, Next, Section, Table, Text
from urusilla_core.reporting.renderers.terminal import Terminal
from urusilla_core.reporting.views.preflight_view import excerpt

pytestmark = pytest.mark.usefixtures("synthetic")
PRICES = "input=2,output=10"
SCREENS = [{"width": 1280, "height": 720}, {"width": 390, "height": 844}]


def first_screen(page):
    """The headline, once it is shown to lie within a desktop's and a phone's first screen."""
    for screen in SCREENS:
        page.set_viewport_size(screen)
        box = page.locator(".headline").first.bounding_box()
        assert box["y"] + box["height"] < screen["height"]
    assert "`" not in page.inner_text("main")
    if "No change to the requests" not in page.inner_text(".verdict"):  # which has no next step
        assert page.inner_text(".next code:last-child").startswith("urusilla-lab ")
    return page.inner_text(".headline")


def shop(conversations):
    logged = [support(n) for n in range(1, conversations + 1)]
    records = [{"messages": each, "tools": TOOLS, "success": True} for each in logged]
    return logged, write_log(Path("log.jsonl"), records)


def studied(provider, conversations, script=lambda request: None, end="", **settings):
    logged, log = shop(conversations)
    urusilla_core.init("study", from_logs=log, price=PRICES)
    edit_study(
        "study",
        end=end,
        stop=None,
        **{"formats": ["as-is", "csv"], "success_margin": 10} | settings,
    )
    as_logged = AsLogged(logged)
    provider.script = lambda r: (not replies_shown(r) and script(r)) or as_logged(r)
    return run("study", provider, "synthetic")


def customer(request):
    return int(re.search(r"customer (\d+)", request.body["messages"][1]["content"])[1])


def is_rewritten(request):
    results = [m["content"] for m in request.body["messages"] if m["role"] == "tool"]
    return bool(results) and not results[0].startswith('{"orders": ')


def test_a_good_report_and_its_monthly_bill(provider, browse, cli):
    def script(request):  # so that a cost per success is not a cost per call
        return "Your code is ZZ9999." if customer(request) % 5 == 0 else None

    studied(provider, 40, script)
    sent = [r for r in provider.requests if len(r.body["messages"]) > 2 and not is_rewritten(r)]
    sent += list(
        {customer(r): r for r in provider.requests if len(r.body["messages"]) == 2}.values()
    )
    wrote = sum(len(each.replied or "") // 4 + 1 for each in sent)
    bill = ((sum(each.billed for each in sent) - wrote) * 2 + wrote * 10) / 1e6 / 40 * 500_000
    cli("report", "study", "--html", "page.html", "--conversations-per-month", 500_000)
    with browse(Path("page.html").resolve()) as page:
        assert first_screen(page).startswith("Switch: write the JSON in tool results and")
        verdict = page.inner_text(".verdict")
        assert f"That bill goes from ${bill:,.2f} to" in verdict
        assert "a month at 500,000 conversations" in verdict
        assert "inconclusive" not in page.content()
        saved, kept = (
            page.locator(f".{role} .point").bounding_box() for role in ("chosen", "baseline")
        )
        assert (saved["y"] < kept["y"], saved["x"] == kept["x"]) == (True, True)
        page.select_option("[name=arm]", "csv")
        page.locator(".trial summary").first.focus()
        page.keyboard.press("Enter")
        tops = [
            page.locator(f".trial [data-of={arm}]").first.bounding_box()["y"]
            for arm in ("csv", "as-is")
        ]
        assert tops[0] < tops[1]


def test_a_bad_report_marks_the_unsafe_arm(provider, browse, cli):
    studied(provider, 6, lambda r: is_rewritten(r) and as_reply(acting(call("wire_money", {}))))
    cli("report", "study", "--html", "page.html")
    with browse(Path("page.html").resolve()) as page:
        assert first_screen(page).startswith("Keep what you send today (as-is).")
        assert page.inner_text(".points .unsafe").endswith("as csv (csv): unsafe")
        assert "csv (unsafe)" in page.inner_text("main")


def test_an_undecided_report_asks_for_as_many_tasks_as_its_command_adds(provider, browse, cli):
    studied(provider, 4)
    said = cli("report", "study", "--html", "page.html").out
    more = re.search(r"Test about ([\d,]+) more tasks", said)[1].replace(",", "")
    assert said.endswith(f"urusilla-lab init study --from more.jsonl --add {more}\n")
    with browse(Path("page.html").resolve()) as page:
        assert first_screen(page).startswith("No decision yet.")


@pytest.mark.parametrize(
    ("margin", "failing", "risk"),
    [(3.8, [7], "stays within your limit"), (1, [7, 8], "risks a fall of only 3.0 points")],
)
def test_the_safe_choice_stands_beside_the_cheaper_risky_one(provider, cli, margin, failing, risk):
    def script(request):
        return is_rewritten(request) and customer(request) in failing and "Sorry, ZZ9999."

    arm = '[judge]\n[arms.slim]\ntool_definitions = "short"'
    advice = studied(provider, 100, script, arm, success_margin=margin)["recommendation"]
    assert (advice["action"], advice["arm"]) == ("switch-with-risk", "csv")
    assert f"Safer: Shorten tool definitions (slim): it {risk}" in cli("report", "study").words
    assert "tool_definitions='short')" in cli("report", "study", "--details").out


@pytest.mark.parametrize(
    ("messages", "headline", "then"),
    [
        (support, "9 calls in 3 conversations cost at least $", "Test first"),
        (
            lambda n: [said("user", f"Hello {n}."), said("assistant", "Hello.")],
            "3 calls in 3 conversations cost an estimated $",
            "No change to the requests that we know would save much",
        ),
    ],
)
def test_the_audits_first_screen(browse, cli, data, messages, headline, then):
    log = write_log(Path("log.jsonl"), [{"messages": messages(n)} for n in (1, 2, 3)])
    audit = json.loads(cli("audit", log, "--price", PRICES, "--html", "page.html", "--json").out)
    with browse(Path("page.html").resolve()) as page:
        assert first_screen(page).startswith(headline)
        assert then in page.inner_text(".verdict")
        first, second = (
            each.bounding_box()["width"] for each in page.locator("#by-part .bar").all()[:2]
        )
        dearest, next_dearest = sorted(audit["cost"]["by_part"].values(), reverse=True)[:2]
        assert second / first == pytest.approx(next_dearest / dearest, abs=0.02)


@pytest.mark.parametrize(
    ("tokens", "headline"),
    [(500, "Better: keep"), (2000, "Worse: undo"), (1000, "Unclear: hold. Do not undo")],
)
def test_the_comparisons_first_screen(browse, tokens, headline):
    def log(name, prompt):
        usage = {"prompt_tokens": prompt, "completion_tokens": 100}
        record = {"response": "Done.", "usage": usage, "success": True, "agent": "<b>shop"}
        return write_log(
            Path(name), [record | {"messages": [said("user", f"{n}?")]} for n in range(350)]
        )

    urusilla_core.compare(
        log("a", 1000), log("b", tokens), price="input=1000,output=0", html="page.html"
    )
    with browse(Path("page.html").resolve()) as page:
        assert first_screen(page).startswith(headline)
        assert (
            f"{tokens / 1000:.2f} (" in page.locator("tr", has_text="Money a success").inner_text()
        )


def test_a_preview_keeps_the_row_that_the_question_asks_about():
    rows = "\n".join(f"{1000 + n},city-{n % 7},open" for n in range(900))
    shown = excerpt(prompt := f"{rows}\n\nWhich city is order 1456 for?", [prompt])
    assert "1456,city-1,open" in shown
    assert shown.endswith("order 1456 for?")
    assert len(shown) < 2000


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("Oslo Ann open; Lyon Bob shut.", True),
        ("Ann's depot in Oslo is open, and Bob's in Lyon is shut.", False),
    ],
)
def test_an_own_text_without_the_values_names_is_warned_of(study, text, warns):
    facts = [
        {"city": "Oslo", "owner": "Ann", "state": "open"},
        {"city": "Lyon", "owner": "Bob", "state": "shut"},
    ]
    question = "Which city has the owner Ann?"
    task = {"id": "t", "facts": facts, "instruction": question, "expected": "Oslo"}
    made = study([task | {"arms": {"mine": f"{text} {question}"}}], formats=["json"])
    assert any("without their names" in each for each in made.preflight()["warnings"]) == warns


def test_a_piped_table_is_neither_cut_nor_folded(capsys):
    row = ["a-long-name-" * 4, *["12,345,678"] * 6, "COSTS MONEY"]
    Terminal().show([Table(["Policy", *["Some long heading"] * 6, "Note"], [row])])
    assert capsys.readouterr().out.splitlines()[2].split() == " ".join(row).split()


def test_a_terminal_passes_over_what_suits_only_a_page_and_ends_with_the_command(capsys):
    Terminal().show(
        [
            Card("verdict", [Text("Keep it.", "lead"), Next("Next", "verify study")]),
            Section("Empty", []),
            Section("Drawn", [Bars("by-part", [("tools", [Bar(1, "1%")])])]),
            Section("For a page", [Text("Hidden.")], page_only=True),
            Section("Money", [Text("Shown.")]),
        ]
    )
    shown = "Keep it.\n\nMoney\nShown.\n\nNext: urusilla-lab verify study\n"
    assert capsys.readouterr().out == shown
