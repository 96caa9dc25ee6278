"""The evidence library, in a terminal and as static pages."""

from collections import defaultdict
from pathlib import Path

import msgspec

from urusilla_core.analysis.result import RESULT_FORMATS, Result
from urusilla_core.base import canonical, files
from urusilla_core.lab.evidence.board import Listing, Stratum, strata
from urusilla_core.reporting.tables import Grid
from urusilla_core.reporting.terminal import Terminal

CAUTION = "Every figure is as its record claims. Nothing here was measured or verified by import."
NOTHING_COMPARABLE = (
    "No two entries are comparable. That takes two results with the same tasks, model and way of "
    "counting, which both sent Urusilla or both did not."
)


def _compared(members: list[Listing]) -> Grid:
    arms = list(dict.fromkeys(arm for each in members for arm in each.claim.costs))
    rows = [
        [
            f"{each.claim.experiment} ({canonical.short(each.entry.sha256)})",
            each.claim.plain_outcome,
            *(each.claim.costs.get(arm, "n/a") for arm in arms),
        ]
        for each in members
    ]
    return Grid(["Tokens per safe task", "Outcome", *arms], rows)


def _title(stratum: Stratum) -> str:
    return f"Tasks {canonical.short(stratum.tasks)} on {stratum.model}: {stratum.boundary}"


def show(out: Terminal, listed: list[Listing]) -> None:
    if not listed:
        out.say("The library is empty. Add to it with: urusilla-lab import FILE")
        return
    out.table(
        ["Experiment", "Record", "Outcome", "Digest"],
        (
            [
                canonical.clip(e.claim.experiment, 40),
                e.kind,
                e.claim.plain_outcome,
                canonical.short(e.entry.sha256),
            ]
            for e in listed
        ),
    )
    for label, meaning in {e.claim.outcome: e.claim.meaning for e in listed}.items():
        out.prose(f"{label}: {meaning}")
    out.say()
    if not (compared := strata(listed)):
        out.prose(NOTHING_COMPARABLE)
    for stratum, members in compared.items():
        out.say(_title(stratum), "bold")
        out.table(*_compared(members))
    out.say(CAUTION)


def write_pages(index: Path, listed: list[Listing]) -> Path:
    """`index` is the board's own file or a folder for it. Experiments go in a folder beside it."""
    from urusilla_core.reporting import pages

    index = index if index.suffix.lower() in (".html", ".htm") else index / "index.html"
    experiments = defaultdict(list)
    for each in listed:
        experiments[each.page].append(each)
    compared = {_title(key): _compared(members) for key, members in strata(listed).items()}
    board = pages.render(
        "board.html",
        experiments=experiments,
        compared=compared,
        caution=CAUTION,
        nothing_comparable=NOTHING_COMPARABLE,
    )
    files.export(index, board, pages.MARK)
    for name, members in experiments.items():
        results = {
            each.entry.sha256: msgspec.convert(each.entry.document, Result)
            for each in members
            if each.kind in RESULT_FORMATS
        }
        page = pages.render(
            "experiment.html",
            members=members,
            results=results,
            index=index.name,
            caution=CAUTION,
            source=lambda each: files.pretty_json(each.entry.document).decode(),
        )
        files.export(index.parent / "experiments" / name, page, pages.MARK)
    return index
