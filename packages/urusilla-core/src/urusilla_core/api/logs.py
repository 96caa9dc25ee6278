"""`audit` and `compare`: what an app's logs say."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from urusilla_core.api import PathLike
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.chat.billing import Prices, read_prices
from urusilla_core.reporting import audit_view, comparison_view
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic import audit as auditing
from urusilla_core.traffic import comparison
from urusilla_core.traffic.readers import Logs, Progress
from urusilla_core.traffic.readers.tools_file import read_tools_file

Price = str | Mapping[str, object] | None  # per million tokens, as `--price` takes it or as a dict


def as_paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(each) for each in ([given] if isinstance(given, str | Path) else given)]


def open_logs(
    paths: PathLike | Sequence[PathLike], tools: PathLike | None, progress: Progress | None
) -> Logs:
    return Logs(as_paths(paths), read_tools_file(Path(tools)) if tools else (), progress)


def prices_of(price: Price) -> Prices | None:
    return None if price is None else read_prices(price)


def audit(
    *logs: PathLike,
    html: PathLike | None = None,
    tools: PathLike | None = None,
    price: Price = None,
    policy: PathLike | Sequence[PathLike] = (),
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Where the money in an app's logs goes, and what each change could save. Offline."""
    policies = {path.stem: Policy.load(path) for path in as_paths(policy)}
    if len(policies) < len(as_paths(policy)):
        raise InputError(
            "Two policy files have one name, by which the audit lists them. Rename one."
        )
    found = auditing.audit(open_logs(logs, tools, progress), prices_of(price), policies)
    if html:
        from urusilla_core.reporting import pages

        pages.write(html, audit_view.TITLE, audit_view.blocks(found))
    return files.as_document(found)


def compare(
    *logs: PathLike,
    html: PathLike | None = None,
    tools: PathLike | None = None,
    price: Price = None,
    price_after: Price = None,
    margin: float = 3,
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
    opened = [open_logs(each, tools, progress) for each in logs]
    found = comparison.compare(opened, prices_of(price), margin, prices_of(price_after))
    if html:
        from urusilla_core.reporting import pages

        pages.write(html, comparison_view.TITLE, comparison_view.blocks(found))
    return files.as_document(found)
