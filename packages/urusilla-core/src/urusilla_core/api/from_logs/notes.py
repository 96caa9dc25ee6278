"""What `init --from` tells the user about the logs and the tasks."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from urusilla_core.api.from_logs.models import NO_ENDPOINT, NO_NAME, LoggedModels
from urusilla_core.api.from_logs.selection import Selection
from urusilla_core.base import canonical
from urusilla_core.base.masking.scanning import MASK
from urusilla_core.chat import Body
from urusilla_core.traffic.readers import Logs, unanswered_note

_GIVE_TOOLS = (
    "To test the agent's tool calls, give the definitions that the log lacks: --tools FILE"
)


def left_out_notes(found: Selection) -> Iterator[str]:
    for reason, count in found.left_out.items():
        yield f"Left out: {count:,} call(s) that {reason}."
    if found.lacks_definitions:
        yield _GIVE_TOOLS


def log_notes(logs: Logs) -> Iterator[str]:
    for source in logs.sources.values():
        if "system prompts" in source.lacks:
            yield f"These logs lack {', '.join(source.lacks)}, so the tasks do too."
        if source.unanswered:
            yield unanswered_note(source)
    yield from logs.warnings()
    yield from logs.skipped_lines()


def privacy_notes(folder: Path, rows: list[Body]) -> Iterator[str]:
    yield (
        f"{folder} now holds your app's traffic. Credentials were masked, but personal data was "
        "not, so share it only where you would share the logs."
    )
    if count := sum(MASK in canonical.minified(row) for row in rows):
        yield f"{count:,} task(s) hold {MASK} for what looked like a credential, unlike your app."


def still_to_set(models: LoggedModels) -> Iterator[str]:
    tables = models.tables.values()
    if any(each.name == NO_NAME for each in tables):
        yield "These logs name no model. Set `name` under [model] to the one they came from."
    if any(each.base_url == NO_ENDPOINT for each in tables):
        yield "These logs name no endpoint. Set `base_url` and `api_key_env` in study.toml."
    if hosts := {
        urlsplit(e.base_url).netloc
        for e in tables
        if not e.api_key_env and e.base_url != NO_ENDPOINT
    }:
        yield f"Calls will go to {', '.join(sorted(hosts))}. For a key, set `api_key_env`."
