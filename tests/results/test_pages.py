"""What a reader of each page needs, checked in a browser: on a desk, on a phone and in print."""

import json
import re
import shlex
from pathlib import Path

import pytest

import urusilla_core
from support import helpdesk
from support.agents import acting, call, said, tool
from support.apps import write_log
from support.helpdesk import edit, run
from support.ledger import RULES, billed, lookups, with_clock
from support.scripted import Profile, scripted
from support.studies import sums

pytestmark = pytest.mark.usefixtures("synthetic", "data")
BROKEN_FLAGS = """() => [...document.querySelectorAll("p, dd, pre")].flatMap((element) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    for (const flag of texts.currentNode.data.matchAll(/--[a-z-]+/g)) {
      const range = document.createRange();
      range.setStart(texts.currentNode, flag.index);
      range.setEnd(texts.currentNode, flag.index + flag[0].length);
      if (new Set([...range.getClientRects()].map((r) => r.top)).size > 1) broken.push(flag[0]);
    }
  }
  return broken;
})"""


def views(page, selector="main"):
    """Its text on a desk, at 390 pixels and in print."""
    for media, width in ("screen", 1100), ("screen", 390), ("print", 688):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        yield " ".join(page.inner_text(selector).split())
    page.emulate_media(media="screen")


def says(page, *phrases, selector="main"):
    for text in views(page, selector):
        for phrase in phrases:
            assert re.search(phrase, text), (phrase, text)


def never_says(page, *phrases):
    assert [p for text in views(page) for p in phrases if re.search(p, text)] == []


def unfold(page):
    page.evaluate("document.querySelectorAll('details:not(.trial)').forEach((e) => e.open = true)")


def figures(page, title, row):
    cells = page.locator("table", has_text=title).locator("tr", has_text=row).first.locator("td")
    return [float(re.sub(r"[$,%]", "", each)) for each in cells.all_inner_texts()]


def desk(provider, conversations, **options):
    urusilla_core.init(
        "study", from_logs=helpdesk.record(provider, "log.jsonl", conversations), **options
    )


def report(cli, *flags):
    cli("report", "study", "--html", "page.html", *flags)
    return Path("page.html").absolute()


def test_a_manager_gets_true_figures_and_the_month_can_be_worked_out(provider, cli, browse):
    desk(provider, 120, try_model="gpt-5-mini", tasks=360)
    edit("study", "success_margin = 3", "success_margin = 20")
    edit("study", 'objective = "money"', "")
    provider.script = helpdesk.script()
    result = run("study")
    ran = result["arms"]["use-gpt-5-mini"]["trials"]
    assert ran < result["tasks"]
    with browse(report(cli, "--conversations-per-month", 200_000)) as page:
        says(
            page,
            rf"In a test of {ran} tasks",
            r"That is 80% of that cost",
            selector="#about-for-your-manager",
        )
        says(
            page,
            r"the cost of 600,000 calls, at 3 such calls a conversation",
            r"input \$1.25, cached \$0.125, output \$10.00",
        )
        plain, read, written, output, thousand = figures(page, "Tokens in a mean call", "as-is")
        assert thousand == pytest.approx(
            (1.25 * (plain + written) + 0.125 * read + 10 * output) / 1000, abs=0.006
        )
        bill = re.search(r"goes from \$([\d,.]+) to", page.inner_text(".verdict"))[1]
        assert float(bill.replace(",", "")) == pytest.approx(600 * thousand, rel=0.01)
        says(
            page, "Tokens in a mean call", "Share of the bill saved"
        )  # each table's title and unit


def test_a_manager_hears_of_every_risk_and_the_command_for_more_tasks_can_be_pasted(
    provider, cli, browse, monkeypatch
):
    monkeypatch.setattr(
        helpdesk,
        "TOOLS",
        [*helpdesk.TOOLS, tool("unused", **dict.fromkeys("abcdefghijklmnop", "string"))],
    )
    desk(provider, 60)
    edit("study", r"\[judge\].*?\n\n", "")
    wanders = acting(call("wire_money", {}))
    provider.script = lambda r: (
        helpdesk.Reply(message=wanders) if "order 1001" in r.messages[1][1] else helpdesk.answer(r)
    )
    edit("study", r"tool_definitions = \S+", 'drop_tools = ["unused"]')
    run("study")
    with browse(report(cli)) as page:
        manager = "#about-for-your-manager"
        says(
            page,
            "beyond our limit of 3 points",
            "It was unsafe in 3 trials",
            "prose, which nobody checked",
            selector=manager,
        )
        unfold(page)
        command = shlex.split(page.inner_text("#about-to-test-more-tasks pre"))
        assert all(" edits " not in each for each in page.locator("code").all_inner_texts())
    helpdesk.record(provider, "more.jsonl", 70)
    assert cli(*command[1:]).status == 0


def test_guard_tasks_and_an_arm_that_stopped_early_are_on_the_page(provider, cli, browse):
    desk(provider, 200, tasks=30)
    provider.script = helpdesk.script()
    result = run("study")
    failed = [
        t
        for t in result["guard_trials"]
        if (t["arm"], t["outcome"]) == ("short-definitions", "wrong")
    ]
    with browse(report(cli)) as page:
        unfold(page)
        says(page, rf"It failed {len(failed)} of \d+ guard tasks", selector="#about-failures")
        says(page, r"/\d+ guard tasks", selector="#about-saving-against-success")
        page.select_option("[name=arm]", "short-definitions")
        page.select_option("[name=outcome]", "alone")
        titles = page.locator(".trial:visible strong").all_inner_texts()
        assert {f"{each['task']} (guard task)" for each in failed} <= set(titles)
        assert len(failed) >= 8

        page.get_by_role("link", name="Failures").click()
        page.reload()
        assert page.locator(".trial:visible strong").all_inner_texts() == titles


def test_an_arm_that_stopped_early_has_its_row_among_the_causes(provider, cli, browse):
    desk(provider, 40, tasks=120)
    edit("study", r"\n\[model\]", '\n[arms.long]\nsystem = "' + RULES + '"\n\n[model]')
    edit("study", r"\[arms.short-definitions\]\n.*?\n\n", '[arms.csv]\nsystem = "Shop."\n\n')
    provider.script = helpdesk.script()
    result = run("study")
    trials, saving = (
        result["arms"]["long"]["trials"],
        result["recommendation"]["candidates"]["long"]["saving_percent"],
    )
    assert trials < result["arms"]["as-is"]["trials"]
    with browse(report(cli)) as page:
        says(page, rf"long \(stopped after {trials} trials\)")
        assert figures(page, "Share of the bill saved", "long (stopped")[-1] == pytest.approx(
            saving, abs=0.1
        )


def test_long_prose_is_shown_up_to_where_it_differs(provider, cli, browse):
    opening = "Thank you for your patience with us today. " * 15

    def telling(ending):
        return lambda r: helpdesk.answer(
            r, opening + "Order {order} is cancelled, ${price}, " + ending
        )

    logged = telling("and you get it back.")
    records = []
    for n in range(12):
        asked = [
            said("system", "Help."),
            said("user", f"Undo order {1001 + n}."),
            *[
                m
                for i, text in enumerate((f"price {20 + n}", "Done."))
                for m in (
                    acting(call("look_up", {"order": "1"}, f"c{i}")),
                    said("tool", text, tool_call_id=f"c{i}"),
                )
            ],
        ]
        reply = f"{opening}Order {1001 + n} is cancelled, ${20 + n}, and you get it back."
        records.append(
            {"model": "gpt-5", "messages": asked, "tools": helpdesk.TOOLS, "response": reply}
        )
    urusilla_core.init(
        "study", from_logs=write_log(Path("log.jsonl"), records), try_model="gpt-5-nano"
    )
    edit("study", "http://127.0.0.1:8000/v1", provider.url)
    provider.script = helpdesk.script(gpt_5=logged, gpt_5_nano=telling("and you get no refund."))
    run("study")
    with browse(report(cli)) as page:
        says(
            page,
            "and you get it back",
            "and you get no refund",
            selector="#about-rare-tools-and-prose",
        )


def test_a_judge_that_fails_is_blamed_in_place_of_the_tasks(provider, cli, browse):
    records = [
        {
            "model": "gpt-5",
            "messages": [said("user", f"Undo order {n}.")],
            "response": f"Order {n} is cancelled, and ${n} goes back to you.",
        }
        for n in range(10, 30)
    ]
    urusilla_core.init(
        "study", from_logs=write_log(Path("log.jsonl"), records), try_model="gpt-5-nano"
    )
    edit("study", "http://127.0.0.1:8000/v1", provider.url)
    provider.script = lambda r: (
        '{"same": true}' if helpdesk.replies_shown(r) else "That is done for you now."
    )
    run("study")
    with browse(report(cli)) as page:
        says(page, "The judge failed its own test", selector=".headline")
        never_says(page, "These tasks do not test")


def test_print_shows_folded_sections_and_says_that_it_leaves_trials_out(
    study, provider, cli, browse
):
    made = scripted(study, provider, 4, {"now": Profile(90), "b": Profile(60, wrong=[1])})
    made.run()
    cli("report", made, "--html", "page.html")
    with browse(Path("page.html").absolute()) as page:
        desk_text, _, printed = views(page)
        assert "b: wrong answer (1)" in printed
        assert "b: wrong answer (1)" not in desk_text
        assert "Of the 4 rows of trials, only those that were opened" in printed


def audit_page(cli, log, *flags):
    found = json.loads(cli("audit", log, "--json", "--html", "page.html", *flags).out)
    return found, Path("page.html").absolute()


def usage(prompt):
    return {"prompt_tokens": prompt, "completion_tokens": 1}


@pytest.mark.parametrize("unpriced", ["house-model", None])
def test_an_audit_with_an_unpriced_model_claims_only_what_it_knows(cli, browse, unpriced):
    records = [
        {
            "agent": agent,
            "model": model,
            "messages": [said("user", f"{agent} {n}")],
            "response": "Done now.",
            "usage": usage(size),
        }
        for n in range(5)
        for agent, model, size in (("small", "gpt-5", 100), ("large", unpriced, 90_000))
    ]
    found, path = audit_page(cli, write_log(Path("log.jsonl"), records))
    with browse(path) as page:
        says(
            page,
            "every amount and share is of the priced calls alone",
            "The priced calls' cost, by part",
        )
        never_says(page, "Costliest agent", "of the bill")
    again = json.loads(cli(*shlex.split(found["next_command"])[1:], "--json").out)
    assert again["models"]["gpt-5"] == found["models"]["gpt-5"]
    assert next(iter(again["agents"])) == "large"


def test_definitions_that_were_not_logged_have_no_price_and_are_not_shortened(cli, browse):
    log, _ = billed(
        {k: v for k, v in body.items() if k != "tools"} for body in lookups("gpt-5", 2, 4)
    )
    found, path = audit_page(cli, log)
    assert found["tools"]["get_orders"]["definition_cost"] is None
    with browse(path) as page:
        says(page, "not logged", selector="#about-by-tool table")
        never_says(page, r"(?i)shorten tool definitions")
        assert "$0.00 " not in page.inner_text("#about-by-tool") + " "


def test_long_names_stay_apart_and_cut_lists_say_so_and_breaks_are_ordered_by_money(cli, browse):
    names = [f"regional_fulfilment_and_returns_specialist_for_the_area_{n:02}" for n in range(14)]
    calls = [
        (name, body)
        for n, name in enumerate(names)
        # The first makes the fewest calls, on the dearest model.
        for body in lookups(
            "gpt-5-nano" if n else "gpt-5", 1, 5 if n else 4, with_clock(f"{n} {RULES}"), first=n
        )
    ]
    found, path = audit_page(cli, billed(calls)[0])
    assert found["cache"]["breaks"][0]["agent"] == names[0]
    with browse(path) as page:
        says(
            page, names[0], names[1], "leaves out the 2 cheapest agents", selector="#about-by-agent"
        )
        says(page, "leaves out the 9 cheapest breaks", selector="#about-the-prompt-cache")


def test_an_audits_page_opens_with_its_bill_and_sets_avoid_apart(cli, browse):
    folder = Path("a/rather/long/path/of/folders/that/holds/the/recordings")
    folder.mkdir(parents=True)
    _, path = audit_page(cli, billed(lookups("claude-sonnet-4-5", 3, 8), folder / "log.jsonl")[0])
    with browse(path) as page:
        says(page, r"\A24 calls in 3 conversations cost \$", selector=".headline")
        never_says(page, "--details")
        colours = {
            each.inner_text(): each.evaluate("(e) => getComputedStyle(e.nextElementSibling).color")
            for each in page.locator(".verdict dt").all()
        }
        assert colours["Avoid"] != colours["Ship now"]
        for width in range(330, 420, 6):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(BROKEN_FLAGS) == []


def test_an_experiments_page_orders_its_runs_and_says_what_they_compare_with(study, cli, browse):
    for number, (folder, tasks) in enumerate(
        [("first", 3), ("first", 3), ("first", 3), ("other", 4)]
    ):
        result = study(sums(tasks), folder=f"{folder}{number}", id=folder).run()
        result["started_at"] = f"2026-03-0{4 - number}T10:00:00+00:00"
        Path("result.json").write_text(json.dumps(result))
        cli("import", "result.json")
    cli("board", "--html", "site")
    with browse(Path("site/index.html").absolute()) as page:
        page.locator(".stratum a").last.click()
        assert re.findall(r"2026-03-0\d", " ".join(page.locator("h2").all_inner_texts())) == [
            "2026-03-02",
            "2026-03-03",
            "2026-03-04",
        ]
        says(
            page,
            "It can be compared with these",
            r"Urusilla did worse.*urusilla against raw: regression.*another question",
        )
        never_says(page, r"the difference in cost could be chance")
        assert page.locator("table a").count() == 9
        page.get_by_role("link", name="Evidence board").click()
        page.get_by_role("link", name="other", exact=True).click()
        says(page, "compared with nothing in this library: no other result has the same tasks")
