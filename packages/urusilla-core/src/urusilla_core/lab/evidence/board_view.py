"""The evidence library, in a terminal and as static pages."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from urusilla_core.analysis.result import RESULT_FORMATS, Result
from urusilla_core.base import canonical, compat, files
from urusilla_core.lab.evidence.board import Listing, strata
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Code,
    Next,
    Section,
    Table,
    Text,
    texts,
)
from urusilla_core.reporting.views import report_view, tables

CAUTION = "Every figure is as its record claims. Nothing here was measured or verified by import."
_ONLY_ALIKE = (
    "Entries stand together only where tasks, model and token boundary are the same. There is no "
    "ranking across these tables."
)
NOTHING_COMPARABLE = (
    "No two entries are comparable. That takes two results with the same tasks, model and way of "
    "counting, which both sent Urusilla or both did not."
)


def _compared(members: list[Listing], folder: str) -> Table:
    """`folder` is that of the experiments' pages, as seen from this one."""
    arms = list(dict.fromkeys(arm for each in members for arm in each.claim.costs))
    rows = [
        [
            f"{each.claim.experiment}: {each.title}",
            each.claim.plain_outcome,
            *(each.claim.costs.get(arm, "n/a") for arm in arms),
        ]
        for each in members
    ]
    links = [f"{folder}{each.page}#{each.anchor}" for each in members]
    return Table(["Tokens per safe task", "Outcome", *arms], rows, links)


def _comparable_with(listing: Listing, listed: list[Listing]) -> list[Block]:
    if not (own := listing.claim.stratum):
        why = "it is not a finished result that names its tasks, its model and its way of counting"
    elif members := strata(listed).get(own):
        words = "It can be compared with these, which have the same tasks, model and counting."
        return [Text(words), _compared(members, "")]
    else:
        others = [each.claim.stratum for each in listed if each is not listing]
        same_tasks = [each for each in others if each and each.tasks == own.tasks]
        why = "no other result has the same tasks"
        if any(each.model == own.model for each in same_tasks):
            why = f"the others on its tasks and model count otherwise. It counts {own.boundary}"
        elif same_tasks:
            why = "the other results on its tasks used another model"
    return [Text(f"It can be compared with nothing in this library: {why}.", verbatim=True)]


def _comparable(listed: list[Listing]) -> Section:
    found: list[Block] = []
    for key, members in strata(listed).items():
        title = f"Tasks {canonical.short(key.tasks)} on {key.model}: {key.boundary}"
        found.append(
            Card("stratum", [Text(title, verbatim=True), _compared(members, "experiments/")])
        )
    note = Text(_ONLY_ALIKE, "note") if found else Text(NOTHING_COMPARABLE)
    return Section("Comparable results", [note, *found])


def blocks(listed: list[Listing]) -> list[Block]:
    if not listed:
        return [Next("The library is empty. Add to it with", "import FILE")]
    rows = [
        [
            canonical.clip(each.claim.experiment, 40),
            each.title,
            each.claim.plain_outcome,
            canonical.short(each.entry.sha256),
        ]
        for each in listed
    ]
    meanings = {each.claim.outcome: each.claim.meaning for each in listed}
    return [
        Table(["Experiment", "Record", "Outcome", "Digest"], rows),
        *texts(f"{label}: {meaning}" for label, meaning in meanings.items()),
        _comparable(listed),
        Text(CAUTION, "note"),
    ]


def _record(listing: Listing, listed: list[Listing]) -> Iterator[Block]:
    yield from texts(listing.claim.grounds, verbatim=True)
    if listing.kind in RESULT_FORMATS:
        result = msgspec.convert(compat.lift_result(listing.entry.document), Result)
        yield Text(report_view.subject(result), "note", verbatim=True)
        question = (
            [Text("Which arm to use is another question:", "note")] if listing.claim.grounds else []
        )
        yield Card("verdict", [*question, *report_view.verdict(result)])
        if result.arms:
            yield tables.costs(result.arms)
    else:
        yield Text(listing.claim.summary, verbatim=True)
    yield from _comparable_with(listing, listed)
    source = files.pretty_json(listing.entry.document).decode()
    yield Section("The record", [Code([source])], folded=True)


def write_pages(index: Path, listed: list[Listing]) -> Path:
    """`index` is the board's own file or a folder for it. Experiments go in a folder beside it."""
    from urusilla_core.reporting.renderers import pages

    index = index if index.suffix.lower() in (".html", ".htm") else index / "index.html"
    experiments = defaultdict(list)
    for each in listed:
        experiments[each.page].append(each)
    caution = [Text(CAUTION, "note")]
    context = {"experiments": experiments, "comparable": _comparable(listed)}
    pages.write(index, "Evidence board", caution, "board.html", **context)
    for name, members in experiments.items():
        records = [(each, list(_record(each, listed))) for each in members]
        path, title = index.parent / "experiments" / name, members[0].claim.experiment
        pages.write(path, title, caution, "experiment.html", records=records, index=index.name)
    return index
