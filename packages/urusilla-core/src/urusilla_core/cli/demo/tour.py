"""On a local model: the matched study, and then record, audit, test, apply and compare."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.analysis.result import Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.api import PathLike, logs, studies
from urusilla_core.base import files
from urusilla_core.base.errors import GateClosed, InputError
from urusilla_core.base.toml_file import table_lines
from urusilla_core.cli.demo import demo_study, process
from urusilla_core.cli.demo.demo_app import APP_FILE, App
from urusilla_core.cli.demo.demo_study import PRICES
from urusilla_core.reporting.blocks import Block, Card, Facts, Next, Quote, Table, Text
from urusilla_core.reporting.renderers.progress import run_with_progress
from urusilla_core.reporting.renderers.terminal import Terminal
from urusilla_core.reporting.text import counted, dollars
from urusilla_core.reporting.views import audit_screen, comparison_view, report_view, tables
from urusilla_core.reporting.views.findings.decision import decisions
from urusilla_core.reporting.views.findings.explanations import per_safe_task
from urusilla_core.reporting.views.findings.naming import instruction
from urusilla_core.running import adapter
from urusilla_core.runtime.policy.settings import POLICY_MARK
from urusilla_core.study.tasks.task import MAX_TASKS
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.comparison.result import Comparison, Side

_THE_MATCHED_STUDY = (
    "Its three sample tasks go to the model as concise text (raw), as JSON and in Urusilla. The "
    "demo sets the endpoint, a temperature of 0, and `constrained_output`, which so small a model "
    "needs."
)
_THE_APP = (
    "It looks orders up with a tool. It has no code that records or applies a policy, and only "
    "names its conversations and their outcomes. The model writes every tool argument and answer, "
    "held to their schemas. It is too small to choose a tool, so our server makes it call one."
)
_THE_STUDY = (
    "Each recorded call is sent again: as it was, with the audit's changes, and without its data. "
    "The demo adds three formats for tool results: raw (concise text), json and urusilla."
)
_CAVEAT = (
    "The model is real, and the prices are only examples. So few calls show that each step works, "
    "and cannot say which change is best."
)


def demo(
    folder: PathLike = "demo-study", *, tasks: int = 4, model: str | None = None
) -> dict[str, dict[str, Any]]:
    """Show the whole loop on a local model. Returns the study's result through each adapter."""
    folder = Path(folder)
    if type(tasks) is not int or not 1 <= tasks <= MAX_TASKS:
        raise InputError(f"The demo takes 1 to {MAX_TASKS:,} tasks.")
    out, names, model = Terminal(), sorted(adapter.installed()), model or process.MODEL
    if not (framework := next((n for n in names if adapter.packaged_file(n, APP_FILE)), None)):
        raise InputError(f"No installed adapter has a demo. {adapter.HOW_TO_INSTALL}")
    demo_study.claim_folder(folder)
    before, after, policy = (
        str(folder / name) for name in (demo_study.BEFORE, demo_study.AFTER, demo_study.POLICY)
    )
    with process.serving(out.say, model) as base_url:
        matched = folder / demo_study.MATCHED
        _step(out, "1. Raw, JSON or Urusilla?", "init", str(matched))
        out.prose(_THE_MATCHED_STUDY)
        demo_study.write_matched_study(matched, model, base_url)
        _show_the_closed_gate(out, matched, framework)
        for _, analysis in _study(out, matched, [framework]):
            out.show(_without_next(report_view.blocks(analysis, matched)[0]))

        app = App(framework, model, base_url, tasks)
        program, prices = ("--", "python", *app.python_arguments), ("--price", PRICES)
        _step(out, f"2. Record a small {framework} agent", "record", before, *program)
        out.prose(_THE_APP)
        app.record(before)

        _step(out, "3. See its bill, at example prices", "audit", before, *prices)
        audit = msgspec.convert(logs.audit(before, price=PRICES), Audit)
        out.show(_without_next(audit_screen.screen(audit)))

        _step(out, "4. Test the changes", "init", str(folder), "--from", before, *prices)
        out.prose(_THE_STUDY)
        demo_study.write_study(folder)
        results = dict(_study(out, folder, names))

        result = results[framework].result
        chosen = _write_policy(result, Path(policy))
        _step(out, f"5. Apply {chosen}", "record", after, "--policy", policy, *program)
        app.record(after, "--policy", policy)
    _step(out, "6. Compare whole conversations", "compare", before, after, *prices)
    found = msgspec.convert(logs.compare(before, after, price=PRICES), Comparison)
    page = f"report {shlex.quote(str(folder))} --html report.html"
    summary = _summary(audit, result, chosen, found)
    out.show([Card("verdict", [*summary, Next("For a page with every prompt and reply", page)])])
    return {name: each.document() for name, each in results.items()}


def _step(out: Terminal, title: str, *arguments: str) -> None:
    out.show([Card("", [Text(title, "lead"), Quote(f"urusilla-lab {shlex.join(arguments)}")])])


def _without_next(screen: Block) -> list[Block]:
    assert isinstance(screen, Card)
    return [block for block in screen.blocks if not isinstance(block, Next)]


def _show_the_closed_gate(out: Terminal, folder: Path, framework: str) -> None:
    out.show([Quote(f"urusilla-lab {shlex.join(['run', str(folder), '--adapter', framework])}")])
    try:
        studies.prepare_run(folder, framework, None)
    except GateClosed as refusal:
        out.prose(f"Refused, as it should be: {refusal}")


def _study(out: Terminal, folder: Path, adapters: Iterable[str]) -> Iterator[tuple[str, Analysed]]:
    out.show([Quote(f"urusilla-lab preflight {shlex.quote(str(folder))}")])
    code = studies.preflight(folder)["approval_code"]
    for name in adapters:
        command = shlex.join(["run", str(folder), "--adapter", name, "--approve", code])
        out.show([Quote(f"urusilla-lab {command}")])
        yield name, run_with_progress(studies.prepare_run(folder, name, code))


def _write_policy(result: Result, path: Path) -> str:
    """Of the advised arm, or else of the cheapest, since applying one is part of the tour."""
    advice = result.recommendation
    assert advice
    chosen = advice.arm if advice.action.startswith("switch") else None
    chosen = chosen or min(
        advice.candidates, key=lambda name: result.arms[name].tokens_per_safe_task or float("inf")
    )
    policy = result.arms[chosen].policy
    assert policy
    files.write(path, "\n".join([POLICY_MARK, *table_lines(policy.as_data()), ""]))
    return chosen


def _summary(audit: Audit, result: Result, chosen: str, found: Comparison) -> list[Block]:
    """The last screen."""
    calls = f"{counted(audit.calls, 'call')} in {counted(audit.conversations, 'conversation')}"
    applied = f"{instruction(result, chosen)}."
    if not (result.recommendation and result.recommendation.arm == chosen):
        applied += " No change was advised, so this is the cheapest, to show the step."
    arms = [
        [name, per_safe_task(arm), f"{arm.safe_successes:,}/{arm.trials:,}"]
        for name, arm in tables.choices(result).items()
    ]
    return [
        Card("", [Text(f"What the demo found on {result.models[0]}", "lead")]),
        Facts({"Recorded": f"{calls}.", "Studied": decisions(result)[0].lead}),
        Card("", [Table(["Version sent", "Tokens per success", "Same step as recorded"], arms)]),
        Facts(
            {
                "Applied": applied,
                "Before": _side(found.before),
                "After": _side(found.after),
                "Compared": comparison_view.headline(found),
            }
        ),
        Card("", [Text(_CAVEAT, "note")]),
    ]


def _side(side: Side) -> str:
    return (
        f"{side.tokens_per_conversation or 0:,.0f} tokens and "
        f"{dollars(side.cost_per_conversation or 0)} a conversation, and {side.successes} of "
        f"{side.conversations} answered rightly."
    )
