"""`preflight`, `run` and `report`. Each loads only its own part, since a run must start quickly."""

from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from urusilla_core.analysis.staging import Analysed
from urusilla_core.api import PathLike
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.lab.seam import LAB, analyse
from urusilla_core.reporting.views.findings.savings import calls_per_conversation, per_month
from urusilla_core.running.journal.folder import Run, open_run
from urusilla_core.study.receipt import Receipt

if TYPE_CHECKING:
    from urusilla_core.running.scheduler import Observer

ClientFactory = Callable[..., Any]


def preflight(study: PathLike) -> dict[str, Any]:
    """Freeze the plan and write the receipt, offline. The result holds the `approval_code`."""
    from urusilla_core.analysis.preflight import preflight
    from urusilla_core.running import adapter
    from urusilla_core.study.settings.study_file import study_folder

    return files.as_document(preflight(study_folder(study), list(adapter.installed()), LAB))


def prepare_run(
    study: PathLike,
    adapter: str | Sequence[str],
    approve: str | None,
    client: object = None,
    concurrency: int = 1,
    ask: Callable[[Receipt], str] | None = None,
) -> Callable[..., Coroutine[Any, Any, Analysed]]:
    """Pass the gate now. What is returned runs the study, and may be given an observer."""
    from urusilla_core.analysis import looks
    from urusilla_core.running import gate, options, runner

    adapters = options.find_adapters(adapter)
    approved = gate.open_gate(study, LAB, approve, ask)

    def stage(run: Run) -> Analysed:
        analysis = analyse(run)
        analysis.write_result()
        return analysis

    async def work(observer: "Observer | None" = None) -> Analysed:
        chosen = options.choose(approved.stored.plan, adapters, client, concurrency, observer)
        return await runner.execute(approved, chosen, stage, looks.next_look)

    return work


async def run(
    study: PathLike,
    *,
    adapter: str | Sequence[str],
    approve: str | None = None,
    client: ClientFactory | Sequence[ClientFactory | None] | None = None,
    concurrency: int = 1,
) -> dict[str, Any]:
    """Run or resume an approved study, and return its result."""
    work = prepare_run(study, adapter, approve, client, concurrency)
    return (await work()).document()


def run_sync(
    study: PathLike,
    *,
    adapter: str | Sequence[str],
    approve: str | None = None,
    client: ClientFactory | Sequence[ClientFactory | None] | None = None,
    concurrency: int = 1,
) -> dict[str, Any]:
    """`run` for code that is not async. It also works inside a notebook's running loop."""
    from urusilla_core.running.blocking import wait_for

    return wait_for(
        run(study, adapter=adapter, approve=approve, client=client, concurrency=concurrency)
    )


def report(
    path: PathLike,
    *,
    html: PathLike | None = None,
    csv: PathLike | None = None,
    tasks_per_month: int | None = None,
    conversations_per_month: int | None = None,
    policy: PathLike | None = None,
) -> dict[str, Any]:
    """The result of a study's latest run, or of a run folder, rebuilt from its journal."""
    return report_document(
        *export_report(path, html, csv, tasks_per_month, conversations_per_month, policy)
    )


def export_report(
    path: PathLike,
    html: PathLike | None,
    csv: PathLike | None,
    tasks_per_month: int | None,
    conversations_per_month: int | None,
    policy: PathLike | None,
) -> tuple[Analysed, int | None]:
    """Writes the files that are named. Also returns the tasks a month."""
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
        from urusilla_core.reporting.renderers import pages
        from urusilla_core.reporting.views import report_view

        blocks = report_view.blocks(
            analysis, str(path), tasks_per_month, policy and str(policy), is_page=True
        )
        pages.write(html, analysis.result.study, blocks, tagline="what to send")
    if csv:
        from urusilla_core.reporting.views.trials import trials_csv

        files.export(Path(csv), trials_csv(analysis), b'"hop","task","repetition"')
    if policy:
        from urusilla_core.api.policy_files import write_winner

        write_winner(analysis.result, analysis.run.plan, Path(policy))
    return analysis, tasks_per_month


def report_document(analysis: Analysed, tasks_per_month: int | None = None) -> dict[str, Any]:
    if not tasks_per_month:
        return analysis.document()
    return analysis.document() | {"per_month": per_month(analysis.result, tasks_per_month)}
