"""`init`: a sample study, one made from an app's logs, or more tasks for such a one."""

from collections.abc import Sequence
from pathlib import Path

from urusilla_core.api import PathLike
from urusilla_core.api import from_logs as drawing
from urusilla_core.api.from_logs.growing import add_tasks
from urusilla_core.api.logs import open_logs
from urusilla_core.base.errors import InputError
from urusilla_core.study.settings.scaffold import NewStudy, scaffold
from urusilla_core.traffic.price_list import GivenPrices, PriceList
from urusilla_core.traffic.readers import Progress
from urusilla_core.traffic.readers.period import Moment

_DEFAULT_TASKS = 300


def init(
    folder: PathLike,
    *,
    lab: bool = False,
    from_logs: PathLike | Sequence[PathLike] = (),
    agent: str | None = None,
    score: str | None = None,
    tasks: int | None = None,
    seed: int | None = None,
    add: int | None = None,
    tools: PathLike | None = None,
    price: GivenPrices = None,
    model: str | None = None,
    since: Moment = None,
    until: Moment = None,
    try_model: str | None = None,
    try_effort: str | None = None,
    judge: str | None = None,
    progress: Progress | None = None,
) -> NewStudy:
    """Write a commented study into `folder`: a sample, or one made from an app's logs."""
    of_logs = agent, score, tasks, seed, add, tools, price, model, try_model, try_effort, judge
    if not from_logs and all(each is None for each in (*of_logs, since, until)):
        return scaffold(Path(folder), lab=lab)
    if lab:
        raise InputError("--lab takes no other flag, such as --from.")
    if not from_logs:
        raise InputError("These flags need the logs to draw tasks from. Add --from LOG.")
    if any(name is not None and not name.strip() for name in (try_model, try_effort, judge)):
        raise InputError("--try-model, --try-effort and --judge each need a name.")
    if add is not None and any(
        each is not None for each in (score, tasks, price, try_model, try_effort, judge)
    ):
        raise InputError(
            "--add keeps the study's scoring, arms and prices, and takes the place of --tasks."
        )
    logs = open_logs(from_logs, tools, progress, model=model, since=since, until=until)
    logs.caller = agent
    if add is not None:
        return add_tasks(Path(folder), logs, agent, add, seed)
    most = _DEFAULT_TASKS if tasks is None else tasks
    wishes = drawing.Wishes(most, seed or 0, agent, score, try_model, try_effort, judge)
    return drawing.scaffold_from_traffic(Path(folder), logs, wishes, PriceList(price))
