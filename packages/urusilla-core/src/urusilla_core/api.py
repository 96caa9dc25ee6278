"""The Python counterpart of each command.

Each function imports what it needs, which keeps `import urusilla_core` and `--help` quick.
Each returns what its command prints with `--json`, or the paths that it wrote.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

PathLike = str | Path
ClientFactory = Callable[..., Any]
Price = str | Mapping[str, object] | None  # per million tokens, as `--price` takes it or as a dict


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
    price: Price = None,
) -> list[Path]:
    """Write a commented study into `folder`: a sample, or one made from an app's logs."""
    from urusilla_core import workflows

    logs = [from_logs] if isinstance(from_logs, str | Path) else from_logs
    return workflows.init(
        Path(folder),
        lab=lab,
        logs=logs,
        agent=agent,
        score=score,
        tasks=tasks,
        seed=seed,
        add=add,
        tools=tools,
        price=price,
    ).paths


def audit(
    *logs: PathLike,
    html: PathLike | None = None,
    tools: PathLike | None = None,
    price: Price = None,
    policy: PathLike | Sequence[PathLike] = (),
) -> dict[str, Any]:
    """Where the money in an app's logs goes, and what each change could save. Offline."""
    from urusilla_core import files, workflows

    policies = [policy] if isinstance(policy, str | Path) else policy
    return files.as_document(workflows.audit(logs, html, tools, price, policies))


def compare(
    *logs: PathLike,
    html: PathLike | None = None,
    tools: PathLike | None = None,
    price: Price = None,
    price_after: Price = None,
    margin: float = 3,
) -> dict[str, Any]:
    """Whole conversations in two logs, before and after, or in the two sides of one rollout."""
    from urusilla_core import files, workflows

    return files.as_document(workflows.compare(logs, html, tools, price, margin, price_after))


def fetch(*, capsule_url: str | None = None, tokenizer_url: str | None = None) -> list[Path]:
    """Download, check and cache the Capsule and the tokenizer. The URLs name mirrors."""
    from urusilla_core import downloads

    return [downloads.CAPSULE.fetch(capsule_url), downloads.VOCABULARY.fetch(tokenizer_url)]


def preflight(study: PathLike) -> dict[str, Any]:
    """Freeze the plan and write the receipt, offline. The result holds the `approval_code`."""
    from urusilla_core import files, workflows

    return files.as_document(workflows.preflight(study))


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
    path: PathLike,
    *,
    html: PathLike | None = None,
    csv: PathLike | None = None,
    tasks_per_month: int | None = None,
    conversations_per_month: int | None = None,
    policy: PathLike | None = None,
) -> dict[str, Any]:
    """The result of a study's latest run, or of a run folder, rebuilt from its journal."""
    from urusilla_core import workflows

    return workflows.report_document(
        *workflows.report(path, html, csv, tasks_per_month, policy, conversations_per_month)
    )


def verify(path: PathLike, *, digest: str | None = None) -> dict[str, Any]:
    """Replay a run offline, or raise `VerificationError`. `digest` is one published earlier."""
    from urusilla_core.evidence import verification

    return verification.verify(Path(path), digest)


def convert(
    path: PathLike,
    *,
    to: str,
    output: PathLike,
    public_text: bool = False,
    preregistration_uri: str | None = None,
    artifacts_uri: str | None = None,
) -> list[Path]:
    """Write a run as `chain`, `agent-result`, `hf-result`, `submission` or `runcase`."""
    from urusilla_core.evidence import conversion
    from urusilla_core.lab.records.source import Publication

    publication = Publication(public_text, preregistration_uri, artifacts_uri)
    return conversion.convert(Path(path), to, Path(output), publication)


def checklist(
    path: PathLike,
    *,
    public_text: bool = False,
    preregistration_uri: str | None = None,
    artifacts_uri: str | None = None,
) -> list[dict[str, str]]:
    """The board's ten criteria, each `met`, `missing` or for a `reviewer`."""
    from urusilla_core.evidence import conversion
    from urusilla_core.lab.records.source import Publication

    publication = Publication(public_text, preregistration_uri, artifacts_uri)
    return [each._asdict() for each in conversion.criteria(Path(path), publication)]


def validate(record: Any, *, schemas: PathLike | None = None) -> str:
    """Return the format of a record, or of the file at a path, or raise with every problem."""
    from urusilla_core.evidence import runcase, validation

    def check(document: Any) -> str:
        return runcase.validate_any(document, Path(schemas) if schemas else None)

    if isinstance(record, str | Path):
        return validation.validate_file(Path(record), check)
    return check(record)


def trace(
    file: PathLike,
    *,
    trigger: str,
    response: str,
    within: int,
    tail: int | None = None,
    table: bool = False,
    bound: int = 2,
) -> dict[str, Any]:
    """Search for a future that tells a shortened trace from the full one."""
    from urusilla_core.evidence.trace import TraceContract, check_trace

    contract = TraceContract(trigger, response, within)
    return check_trace(Path(file), contract, tail=tail, table=table, bound=bound)


def import_files(
    *paths: PathLike, library: PathLike | None = None, schemas: PathLike | None = None
) -> list[dict[str, Any]]:
    """Validate, redact and store records in the evidence library, one copy a digest."""
    from urusilla_core.evidence.library import import_files, library_folder

    return import_files(
        map(Path, paths), library_folder(library), Path(schemas) if schemas else None
    )


def board(*, library: PathLike | None = None, html: PathLike | None = None) -> list[dict[str, Any]]:
    """What each entry of the library claims."""
    from urusilla_core import workflows

    return [each.as_json() for each in workflows.board(library, html)[0]]


def demo(
    folder: PathLike = "demo-study", *, tasks: int = 4, model: str | None = None
) -> dict[str, dict[str, Any]]:
    """Show the whole loop on a local model. Returns the study's result through each adapter."""
    from urusilla_core.demos.tour import run_demo

    return {name: each.document() for name, each in run_demo(Path(folder), tasks, model).items()}
