"""The whole loop on a local model: record an agent, audit, study, apply and compare."""

from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.analysis.result import Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.api import PathLike, logs, studies
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.cli.demo import demo_study, process
from urusilla_core.cli.demo.demo_app import APP_FILE, App
from urusilla_core.cli.demo.demo_study import PRICES
from urusilla_core.reporting import audit_screen, comparison_view, tables
from urusilla_core.reporting.blocks import (
    Text,
    texts,
)
from urusilla_core.reporting.findings.decision import decisions
from urusilla_core.reporting.findings.naming import is_control
from urusilla_core.reporting.progress import run_with_progress
from urusilla_core.reporting.terminal import Terminal
from urusilla_core.running import adapter
from urusilla_core.study.tasks.task import MAX_TASKS
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.comparison.result import Comparison

_WHOSE_REPLIES = (
    "The model writes every tool argument and every answer, held to their schemas. It is too small "
    "to choose a tool, so the demo's server has it call the one tool first."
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
    before, after = folder / demo_study.BEFORE, folder / demo_study.AFTER
    with process.serving(out.say, model) as base_url:
        app = App(framework, model, base_url, tasks)
        out.say(f"\n1. Record a small {framework} agent that looks orders up with a tool", "bold")
        out.prose(_WHOSE_REPLIES)
        app.run(before)
        out.say(f"Its {tasks} conversation(s) are in {before}.")

        out.say(f"\n2. See its bill: urusilla-lab audit {before} --price {PRICES}", "bold")
        out.prose("A local model is free, so these are example prices, in USD per million tokens.")
        audit = msgspec.convert(logs.audit(before, price=PRICES), Audit)
        out.show([audit_screen.screen(audit)])

        out.say(
            "3. Test formats on the calls that read a result: init --from, preflight and run",
            "bold",
        )
        demo_study.write_study(folder, base_url, tasks)
        results = _study(out, folder, names)

        chosen = _choose(out, results[framework].result)
        files.write(policy := folder / demo_study.POLICY, f"format = {canonical.toml(chosen)}\n")
        out.say(f'with_policy(client, Policy.load("{policy}"))')
        app.run(after, policy)
    out.say(f"\n5. Compare whole conversations: urusilla-lab compare {before} {after}", "bold")
    found = msgspec.convert(logs.compare(before, after, price=PRICES), Comparison)
    out.show([Text(comparison_view.headline(found)), comparison_view.figures(found)])
    out.prose("The model has stopped. So small a study proves the path, not the question.", "bold")
    out.say(f"For a page with every prompt and reply: urusilla-lab report {folder} --html FILE")
    return {name: each.document() for name, each in results.items()}


def _study(out: Terminal, folder: Path, adapters: list[str]) -> dict[str, Analysed]:
    code, results = studies.preflight(folder)["approval_code"], {}
    for name in adapters:
        out.say(f"\nThe demo approves preflight's code, {code}, and runs the study through {name}.")
        results[name] = run_with_progress(studies.prepare_run(folder, name, code))
        result = results[name].result
        out.show([tables.costs(result.arms), *texts(each.headline for each in decisions(result))])
    out.prose("Here a success is a reply that agrees with the recorded one, right or wrong.")
    return results


def _choose(out: Terminal, result: Result) -> str:
    """The recommended arm, or else the cheapest, since applying one is part of the tour."""
    advice = result.recommendation
    if advice and advice.arm and advice.action.startswith("switch"):
        out.say(f"\n4. Apply {advice.arm} in the app, and run it again", "bold")
        return advice.arm
    costs = {
        name: arm.tokens_per_safe_task or float("inf")
        for name, arm in result.arms.items()
        if name != result.baseline and not is_control(result, name)
    }
    cheapest = min(costs, key=costs.__getitem__)
    out.say(f"\n4. Apply {cheapest} in the app, and run it again", "bold")
    out.prose(
        "The study recommends no switch. The demo applies its cheapest candidate to show how."
    )
    return cheapest
