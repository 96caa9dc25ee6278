"""The Python counterpart of each command.

Each function imports what it needs, which keeps `import urusilla_core` and `--help` quick.
Each returns what its command prints with `--json`, or the paths that it wrote.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PathLike = str | Path
ClientFactory = Callable[..., Any]


def init(folder: PathLike, *, lab: bool = False) -> list[Path]:
    """Write a commented study into `folder`."""
    from urusilla_core.study.scaffold import scaffold

    return scaffold(Path(folder), lab=lab)


def fetch(*, capsule_url: str | None = None, tokenizer_url: str | None = None) -> list[Path]:
    """Download, check and cache the Capsule and the tokenizer. The URLs name mirrors."""
    from urusilla_core.study import release

    return [release.CAPSULE.fetch(capsule_url), release.VOCABULARY.fetch(tokenizer_url)]


def preflight(study: PathLike) -> dict[str, Any]:
    """Freeze the plan and write the receipt, offline. The result holds the `approval_code`."""
    from urusilla_core.study import preflight, study_file

    return preflight.preflight(study_file.study_folder(study))


async def run(
    study: PathLike,
    *,
    adapter: str | Sequence[str],
    approve: str | None = None,
    client: ClientFactory | Sequence[ClientFactory | None] | None = None,
    concurrency: int = 1,
) -> dict[str, Any]:
    """Run or resume an approved study, and return its result."""
    from urusilla_core import workflows

    work = workflows.prepare_run(study, adapter, approve, client, concurrency)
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
    path: PathLike, *, html: PathLike | None = None, csv: PathLike | None = None
) -> dict[str, Any]:
    """The result of a study's latest run, or of a run folder, rebuilt from its journal."""
    from urusilla_core import workflows

    return workflows.report(path, html, csv).document()


def demo(folder: PathLike = "demo-study", *, tasks: int = 4) -> dict[str, dict[str, Any]]:
    """Run a small study on a local model through each installed adapter, printing as it goes."""
    from urusilla_core import workflows

    return {name: each.document() for name, each in workflows.demo(Path(folder), tasks).items()}
