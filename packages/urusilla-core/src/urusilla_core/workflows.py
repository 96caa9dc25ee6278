"""The steps that cross layers, shared by the command line and the Python API."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from urusilla_core import files
from urusilla_core.analysis.analysed import Analysed
from urusilla_core.chat.prices import Prices, read_prices
from urusilla_core.errors import InputError
from urusilla_core.lab.seam import LAB, analyse
from urusilla_core.policy.policy import Policy
from urusilla_core.reporting.findings.explanations import calls_per_conversation, per_month
from urusilla_core.running.journal.folder import Run, open_run

if TYPE_CHECKING:
    from urusilla_core.evidence.board import Listing
    from urusilla_core.planning.summary import Preflight
    from urusilla_core.running.scheduler import Observer
    from urusilla_core.study.receipt import Receipt
    from urusilla_core.study.settings.scaffold import NewStudy
    from urusilla_core.traffic.audit.result import Audit
    from urusilla_core.traffic.comparison.result import Comparison
    from urusilla_core.traffic.readers import Logs

DEFAULT_TRAFFIC_TASKS = 300
Price = str | Mapping[str, object] | None
Progress = Callable[[int, float], None] | None


def _stage(run: Run) -> Analysed:
    analysis = analyse(run)
    analysis.write_result()
    return analysis


def open_logs(
    paths: Sequence[str | Path], tools: str | Path | None = None, progress: Progress = None
) -> "Logs":
    from urusilla_core.traffic.readers import Logs
    from urusilla_core.traffic.tools_file import read_tools_file

    return Logs(
        [Path(each) for each in paths], read_tools_file(Path(tools)) if tools else (), progress
    )


def prices_of(price: Price) -> Prices | None:
    return None if price is None else read_prices(price)


def init(
    folder: Path,
    *,
    lab: bool,
    logs: Sequence[str | Path],
    agent: str | None,
    score: str | None,
    tasks: int | None,
    seed: int | None,
    add: int | None,
    tools: str | Path | None,
    price: Price,
    progress: Progress = None,
) -> "NewStudy":
    from urusilla_core.study import from_traffic
    from urusilla_core.study.settings import scaffold

    if not logs and all(each is None for each in (agent, score, tasks, seed, add, tools, price)):
        return scaffold.scaffold(folder, lab=lab)
    if lab or not logs:
        raise InputError(
            "--agent, --score, --tasks, --seed, --add, --tools and --price go with --from, and "
            "--lab does not."
        )
    if add is not None:
        if (score, tasks, price) != (None, None, None):
            raise InputError(
                "--add keeps the study's scoring and prices, and takes the place of --tasks."
            )
        return from_traffic.add_tasks(folder, open_logs(logs, tools, progress), agent, add, seed)
    most = DEFAULT_TRAFFIC_TASKS if tasks is None else tasks
    return from_traffic.scaffold_from_traffic(
        folder, open_logs(logs, tools, progress), agent, score, most, seed or 0, prices_of(price)
    )


def audit(
    logs: Sequence[str | Path],
    html: str | Path | None = None,
    tools: str | Path | None = None,
    price: Price = None,
    policies: Sequence[str | Path] = (),
    progress: Progress = None,
) -> "Audit":
    from urusilla_core.traffic.audit import audit

    own = {Path(each).stem: Policy.load(each) for each in policies}
    if len(own) < len(policies):
        raise InputError(
            "Two policy files have one name, by which the audit lists them. Rename one."
        )
    found = audit(open_logs(logs, tools, progress), prices_of(price), own)
    if html:
        from urusilla_core.reporting import audit_view, pages

        files.export(
            Path(html), pages.render("audit.html", audit=found, view=audit_view), pages.MARK
        )
    return found


def compare(
    logs: Sequence[str | Path],
    html: str | Path | None,
    tools: str | Path | None,
    price: Price,
    margin: float,
    price_after: Price = None,
    progress: Progress = None,
) -> "Comparison":
    from urusilla_core.traffic.comparison import compare

    if not 1 <= len(logs) <= 2:
        raise InputError(
            "Name a rollout's log, or two logs: before and after. Each may be a folder."
        )
    if not (isinstance(margin, int | float) and 0 <= margin <= 100):
        raise InputError("--margin is in points of success, from 0 to 100.")
    if price_after is not None and (price is None or len(logs) != 2):
        raise InputError("--price-after needs two logs, and --price for the first.")
    opened = [open_logs([each], tools, progress) for each in logs]
    found = compare(opened, prices_of(price), margin, prices_of(price_after))
    if html:
        from urusilla_core.reporting import comparison_view, pages

        page = pages.render("comparison.html", found=found, view=comparison_view)
        files.export(Path(html), page, pages.MARK)
    return found


def preflight(study: str | Path) -> "Preflight":
    from urusilla_core.planning import preflight
    from urusilla_core.running import adapter
    from urusilla_core.study.settings.study_file import study_folder

    return preflight.preflight(study_folder(study), list(adapter.installed()), LAB)


def prepare_run(
    study: str | Path,
    adapter: str | Sequence[str],
    approve: str | None,
    client: object,
    concurrency: int,
    ask: "Callable[[Receipt], str] | None" = None,
) -> Callable[..., Coroutine[Any, Any, Analysed]]:
    """Pass the gate now. What is returned runs the study, and may be given an observer."""
    from urusilla_core.analysis import looks
    from urusilla_core.running import gate, options, runner

    adapters = options.find_adapters(adapter)
    approved = gate.open_gate(study, LAB, approve, ask)

    async def work(observer: "Observer | None" = None) -> Analysed:
        chosen = options.choose(approved.stored.plan, adapters, client, concurrency, observer)
        return await runner.execute(approved, chosen, _stage, looks.next_look)

    return work


def run_with_progress(work: Callable[..., Coroutine[Any, Any, Analysed]]) -> Analysed:
    from urusilla_core.reporting.progress import ProgressDisplay
    from urusilla_core.running.blocking import wait_for

    with ProgressDisplay() as display:
        return wait_for(work(display))


def report(
    path: str | Path,
    html: str | Path | None,
    csv: str | Path | None,
    tasks_per_month: int | None,
    policy: str | Path | None = None,
    conversations_per_month: int | None = None,
) -> tuple[Analysed, int | None]:
    """Also returns the tasks a month."""
    for volume in (tasks_per_month, conversations_per_month):
        if volume is not None and not (type(volume) is int and 0 < volume < 10**15):
            raise InputError(
                "The tasks or conversations per month must be a whole number from 1 up."
            )
    analysis = analyse(open_run(Path(path)))
    if conversations_per_month:
        if tasks_per_month or not (calls := calls_per_conversation(analysis.result)):
            raise InputError(
                "--conversations-per-month takes the place of --tasks-per-month, and needs "
                "`calls_per_conversation` under [traffic], which `init --from` writes."
            )
        tasks_per_month = max(round(conversations_per_month * calls), 1)
    if csv and analysis.result.sealed:
        raise InputError("The study is sealed until its run is complete, so no trials are listed.")
    if html:
        from urusilla_core.reporting.pages import MARK, report_page

        files.export(Path(html), report_page(analysis, tasks_per_month), MARK)
    if csv:
        from urusilla_core.reporting.trials_csv import trials_csv

        files.export(Path(csv), trials_csv(analysis), b'"hop","task","repetition"')
    if policy:
        from urusilla_core.reporting.findings.applying import POLICY_MARK, policy_text

        files.export(Path(policy), policy_text(analysis.result), POLICY_MARK.encode())
    return analysis, tasks_per_month


def report_document(analysis: Analysed, tasks_per_month: int | None = None) -> dict[str, Any]:
    if not tasks_per_month:
        return analysis.document()
    return analysis.document() | {"per_month": per_month(analysis.result, tasks_per_month)}


def board(
    library: str | Path | None, html: str | Path | None
) -> "tuple[list[Listing], Path | None]":
    from urusilla_core.evidence.board import listings
    from urusilla_core.evidence.board_view import write_pages
    from urusilla_core.evidence.library import library_folder, read_library

    listed = listings(read_library(library_folder(library)))
    return listed, write_pages(Path(html), listed) if html else None
