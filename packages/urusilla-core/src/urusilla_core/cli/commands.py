"""One function a command: call the API, and print."""

import contextlib
import json
import math
import shlex
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

import urusilla_core as api
from urusilla_core.base.errors import InputError, UrusillaError
from urusilla_core.reporting.blocks import Facts
from urusilla_core.reporting.renderers.terminal import Terminal

if TYPE_CHECKING:
    from urusilla_core.analysis.staging import Analysed
    from urusilla_core.study.receipt import Receipt

_OF_LOGS = ("tools", "price", "agent", "model", "since", "until")
_PUBLICATION = ("public_text", "preregistration_uri", "artifacts_uri")


class _GrewTooMuch(UrusillaError):
    exit_status = 1


def _print_json(value: Any) -> None:
    # ASCII, so that no control character in a task or a reply reaches a terminal.
    print(msgspec.json.format(json.dumps(msgspec.to_builtins(value))))


def _others_print_to_stderr() -> contextlib.AbstractContextManager[object]:
    """What a user's own format or client prints must not spoil our output."""
    return contextlib.redirect_stdout(sys.stderr)


def _print_paths(paths: list[Path], verb: str = "Wrote") -> None:
    for path in paths:
        Terminal().say(f"{verb} {path}")


def _print_result(analysis: "Analysed", arguments: Namespace, volume: int | None = None) -> None:
    from urusilla_core.api.studies import report_document
    from urusilla_core.reporting.views import report_view

    if arguments.json:
        _print_json(report_document(analysis, volume))
    else:
        policy = getattr(arguments, "policy", None)
        blocks = report_view.blocks(analysis, arguments.folder, volume, policy)
        Terminal().show(blocks, details=arguments.details)


def _progress() -> Callable[[int, float], None]:
    from urusilla_core.reporting.renderers.progress import ReadingProgress

    return ReadingProgress()


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def init_command(arguments: Namespace) -> None:
    names: tuple[str, ...] = ("lab", "from_logs", "score", "tasks", "seed", "add", *_OF_LOGS)
    names += ("try_model", "try_effort", "judge")
    written = api.init(arguments.folder, **_given(arguments, *names), progress=_progress())
    _print_paths(written)
    out = Terminal()
    for note in written.notes:
        out.prose(note)
    first = "Next" if arguments.from_logs else "Set your endpoint under [model], then"
    out.say(f"{first}: urusilla-lab preflight {shlex.quote(arguments.folder)}")


def record_command(arguments: Namespace) -> int:
    from urusilla_core.cli.recording import run_recorded

    return run_recorded(arguments)


def audit_command(arguments: Namespace) -> None:
    from urusilla_core.reporting.views import audit_view
    from urusilla_core.traffic.audit.result import Audit

    with _others_print_to_stderr():
        options = _given(arguments, "html", "policy", "write_policy", *_OF_LOGS)
        found = api.audit(*arguments.logs, **options, progress=_progress())
    if arguments.html:
        Terminal(stderr=True).say(f"Wrote {arguments.html}")
    if path := arguments.write_policy:
        nothing = f"Nothing can be shipped without a test, so {path} was not written."
        Terminal(stderr=True).say(f"Wrote {path}" if found["advice"]["ship"] else nothing)
    if arguments.json:
        _print_json(found)
    else:
        Terminal().show(audit_view.blocks(msgspec.convert(found, Audit)), details=arguments.details)


def compare_command(arguments: Namespace) -> None:
    from urusilla_core.reporting.views import comparison_view
    from urusilla_core.traffic.comparison.result import Comparison

    if (limit := arguments.max_growth) is not None and not math.isfinite(limit):
        raise InputError("--max-growth takes a percentage, such as 5.")
    options = _given(arguments, "html", "price_after", "margin", *_OF_LOGS)
    found = api.compare(*arguments.logs, **options, progress=_progress())
    if arguments.html:
        Terminal(stderr=True).say(f"Wrote {arguments.html}")
    if arguments.json:
        _print_json(found)
    else:
        Terminal().show(
            comparison_view.blocks(msgspec.convert(found, Comparison)), details=arguments.details
        )
    if limit is not None:
        _check_growth(found, limit)


def _check_growth(found: dict[str, Any], limit: float) -> None:
    what, growth = "The cost of a conversation", found["cost_growth_percent"]
    if growth is None and (found["model_shift"] or found["unclear_because"] == "other-model"):
        raise InputError(
            "--max-growth cannot be checked: the mix of models changed, and not each has a price "
            "of its own."
        )
    if growth is None:
        what, growth = "Tokens a conversation", found["growth_percent"]
    if growth is None:
        raise InputError("--max-growth cannot be checked: the earlier calls hold no tokens.")
    if growth > limit:
        raise _GrewTooMuch(f"{what} grew by {growth:g}%, over --max-growth {limit:g}.")


def fetch_command(arguments: Namespace) -> None:
    paths = api.fetch(capsule_url=arguments.capsule_url, tokenizer_url=arguments.tokenizer_url)
    _print_paths(paths, "Checked and cached")


def preflight_command(arguments: Namespace) -> None:
    from urusilla_core.analysis.preflight.summary import Preflight
    from urusilla_core.reporting.views import preflight_view

    with _others_print_to_stderr():
        summary = api.preflight(arguments.folder)
    found = msgspec.convert(summary, Preflight)
    if arguments.json:
        step = preflight_view.next_step(found, arguments.folder)
        _print_json(summary | {"next_command": step.command})
    else:
        Terminal().show(preflight_view.blocks(found, arguments.folder), details=arguments.details)


def _ask_for_approval(receipt: "Receipt") -> str:
    from urusilla_core.reporting.views.preflight_view import receipt_facts

    Terminal(stderr=True).show([Facts(receipt_facts(receipt))])
    print("Approve these calls? Type yes: ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline().strip().lower()
    return receipt.approval_code if answer in ("y", "yes", receipt.approval_code) else ""


def run_command(arguments: Namespace) -> None:
    from urusilla_core.api.studies import prepare_run
    from urusilla_core.reporting.renderers.progress import run_with_progress

    with _others_print_to_stderr():
        work = prepare_run(
            arguments.folder,
            arguments.adapter,
            arguments.approve,
            arguments.client,
            arguments.concurrency,
            _ask_for_approval if sys.stdin and sys.stdin.isatty() else None,
        )
        analysis = run_with_progress(work)
    _print_result(analysis, arguments)


def report_command(arguments: Namespace) -> None:
    from urusilla_core.api.studies import export_report

    names = ("html", "csv", "policy", "tasks_per_month", "conversations_per_month")
    analysis, volume = export_report(arguments.folder, **_given(arguments, *names))
    for path in filter(None, (arguments.html, arguments.csv, arguments.policy)):
        Terminal(stderr=True).say(f"Wrote {path}")
    _print_result(analysis, arguments, volume)


def verify_command(arguments: Namespace) -> None:
    from urusilla_core.analysis.corrections import Correction

    outcome, out = api.verify(arguments.folder, digest=arguments.digest), Terminal()
    if arguments.json:
        _print_json(outcome)
        return
    state = "complete" if outcome["complete"] else "incomplete"
    out.say(f"{outcome['run']} agrees with itself, and is {state}.", "bold")
    for check in outcome["checks"]:
        out.say(f"  {check}")
    if outcome["corrected"]:
        out.say(
            "These figures differ from the staged ones. Either today's rules correct them, or "
            "result.json was edited. `report` gives today's.",
            "bold",
        )
    for each in outcome["corrected"]:
        out.say(f"  {Correction(**each)}.")
    if outcome["study_changed"]:
        out.say(
            "The study's settings or tasks have changed since this run. Its result describes them "
            "as they were. For the current ones, run `preflight` and `run` again.",
            "bold",
        )
    out.say(f"Journal digest: {outcome['journal_digest']}\n{outcome['cannot_prove']}")


def convert_command(arguments: Namespace) -> None:
    options = _given(arguments, *_PUBLICATION)
    _print_paths(api.convert(arguments.folder, to=arguments.to, output=arguments.output, **options))
    held = (
        "redacted text: read it before you publish"
        if arguments.public_text
        else "digests, not text"
    )
    Terminal().say(f"Nothing was posted. Messages are given as {held}.")


def checklist_command(arguments: Namespace) -> None:
    criteria, out = api.checklist(arguments.folder, **_given(arguments, *_PUBLICATION)), Terminal()
    if arguments.json:
        _print_json(criteria)
        return
    for number, each in enumerate(criteria, 1):
        out.say(f"{number:2}. {each['status']:9}{each['name']}", "bold")
        out.say(f"{'':13}{each['detail']}")


def validate_command(arguments: Namespace) -> None:
    name = api.validate(arguments.file, schemas=arguments.schemas)
    Terminal().say(f"{arguments.file} is a valid {name}.")


def trace_command(arguments: Namespace) -> None:
    names = ("trigger", "response", "within", "tail", "table", "bound")
    outcome = api.trace(arguments.file, **_given(arguments, *names))
    out = Terminal()
    if arguments.json:
        _print_json(outcome)
    elif outcome["verdict"] == "Distinguished":
        steps = ", ".join(f"{each['event']} at tick {each['tick']}" for each in outcome["witness"])
        out.say(f"Distinguished. Witness: {steps or 'the empty continuation'}")
        out.say(
            f"The full record reads {outcome['full']}, the shortened one {outcome['shortened']}."
        )
    else:
        out.say(
            f"NoWitnessWithinBound over {outcome['continuations']} continuations of up to "
            f"{outcome['bound']} events. This says nothing of any other future."
        )
    if not outcome["triggers"]:
        Terminal(stderr=True).say(f"Note: the trace holds no {arguments.trigger!r} event.")


def import_command(arguments: Namespace) -> None:
    outcomes = api.import_files(
        *arguments.files, library=arguments.library, schemas=arguments.schemas
    )
    if arguments.json:
        _print_json(outcomes)
        return
    for each in outcomes:
        masked = f", masking {', '.join(each['redactions'])}" if each["redactions"] else ""
        verb = "Added" if each["added"] else "Already held:"
        Terminal().say(f"{verb} {each['file']} as {each['sha256']}{masked}")


def board_command(arguments: Namespace) -> None:
    from urusilla_core.lab.evidence import board_view
    from urusilla_core.lab.evidence.library import export_board

    listed, index = export_board(arguments.library, arguments.html)
    if arguments.json:
        _print_json([each.as_json() for each in listed])
    else:
        Terminal().show(board_view.blocks(listed))
        _print_paths([index] if index else [])


def demo_command(arguments: Namespace) -> None:
    from urusilla_core.cli.demo import process

    if arguments.serve is None:
        api.demo(arguments.folder, tasks=arguments.tasks, model=arguments.model)
        return
    out, model = Terminal(), arguments.model or process.MODEL
    with process.serving(out.say, model, arguments.serve) as base_url:
        out.say(f'Serving name = "{model}" at base_url = "{base_url}". Ctrl-C stops it.')
        threading.Event().wait()
