"""`audit` and `compare`: what an app's logs say."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from urusilla_core.api import PathLike, policy_files
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.reporting.views import audit_screen, audit_view, comparison_view
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic import audit as auditing
from urusilla_core.traffic import comparison
from urusilla_core.traffic.price_list import GivenPrices, PriceList
from urusilla_core.traffic.readers import Logs, Progress
from urusilla_core.traffic.readers.period import Moment, Period
from urusilla_core.traffic.readers.tools_file import read_tools_file


def as_paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(each) for each in ([given] if isinstance(given, str | Path) else given)]


def open_logs(
    paths: PathLike | Sequence[PathLike],
    tools: PathLike | None = None,
    progress: Progress | None = None,
    agent: str | None = None,
    model: str | None = None,
    since: Moment = None,
    until: Moment = None,
) -> Logs:
    definitions = read_tools_file(Path(tools)) if tools else ()
    period = Period.between(since, until)
    return Logs(as_paths(paths), definitions, progress, agent=agent, model=model, period=period)


def _flags(**given: object) -> list[str]:
    return [word for name, value in given.items() if value for word in (f"--{name}", str(value))]


def _study_names() -> Iterator[str]:
    yield "my-study"
    yield from (f"my-study-{number}" for number in itertools.count(2))


def audit(
    *logs: PathLike,
    html: PathLike | None = None,
    tools: PathLike | None = None,
    price: GivenPrices = None,
    policy: PathLike | Sequence[PathLike] = (),
    agent: str | None = None,
    model: str | None = None,
    since: Moment = None,
    until: Moment = None,
    write_policy: PathLike | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Where the money in an app's logs goes, and what each change could save. Offline."""
    policies = {path.stem: Policy.load(path) for path in as_paths(policy)}
    if len(policies) < len(as_paths(policy)):
        raise InputError(
            "Two policy files have one name, by which the audit lists them. Rename one."
        )
    prices = PriceList(price)
    opened = open_logs(logs, tools, progress, agent, model, since, until)
    found = auditing.audit(opened, prices, policies)
    written = None
    if write_policy and found.advice.ship:
        policy_files.write_advice(found, found.advice.ship, Path(write_policy))
        written = str(Path(write_policy))
    chosen = _flags(tools=tools, agent=agent, model=model, since=since, until=until)
    source = [*found.logs, *chosen, *prices.flags("--price")]
    own = [word for path in as_paths(policy) for word in _flags(policy=path)]
    study = next(name for name in _study_names() if not Path(name).exists())
    found = audit_screen.with_next_step(found, source, own, written, study)
    if html:
        from urusilla_core.reporting.renderers import pages

        pages.write(html, audit_view.TITLE, audit_view.blocks(found))
    return files.as_document(found)


def compare(
    *logs: PathLike,
    html: PathLike | None = None,
    tools: PathLike | None = None,
    price: GivenPrices = None,
    price_after: GivenPrices = None,
    margin: float = 3,
    agent: str | None = None,
    model: str | None = None,
    since: Moment = None,
    until: Moment = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Whole conversations in two logs, before and after, or in the two sides of one rollout."""
    if not 1 <= len(logs) <= 2:
        raise InputError(
            "Name a rollout's log, or two logs: before and after. Each may be a folder."
        )
    if not (isinstance(margin, int | float) and 0 <= margin <= 100):
        raise InputError("--margin is in points of success, from 0 to 100.")
    if price_after is not None and (price is None or len(logs) != 2):
        raise InputError("--price-after needs two logs, and --price for the first.")
    opened = [open_logs(each, tools, progress, agent, model, since, until) for each in logs]
    prices, later = PriceList(price), PriceList(price_after)
    found = comparison.compare(opened, prices, margin, later if later.given else None)
    chosen = _flags(tools=tools, agent=agent, model=model, since=since, until=until)
    reading = [*chosen, *prices.flags("--price")]
    judging = [
        *later.flags("--price-after"),
        *_flags(margin=None if margin == 3 else f"{margin:g}"),
    ]
    step = comparison_view.next_step(found, found.logs, reading, judging)
    found = replace(found, next_command=step.command, next_purpose=step.words)
    if html:
        from urusilla_core.reporting.renderers import pages

        pages.write(html, comparison_view.TITLE, comparison_view.blocks(found))
    return files.as_document(found)
