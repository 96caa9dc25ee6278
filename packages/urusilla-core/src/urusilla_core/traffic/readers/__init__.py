"""Reads logs of model calls, whichever program wrote them. Nothing in a log is run or fetched."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.recording import OUTCOME_FORMAT
from urusilla_core.traffic.readers import autogen, base, camel, chat, gateways, spans, transcripts
from urusilla_core.traffic.readers.base import Copies, Reader, Skip
from urusilla_core.traffic.readers.records import log_files, records

Progress = Callable[[int, float], None]  # is told the calls read, and their share of all

_READERS: tuple[type[Reader], ...] = (
    chat.Recordings,
    autogen.Events,
    autogen.DumpedMessages,
    autogen.SavedState,
    camel.ModelLogs,
    camel.Memory,
    camel.StepResults,
    gateways.LiteLlm,
    gateways.Helicone,
    spans.Spans,
    transcripts.ShareGpt,
    chat.Batches,
    chat.StoredCompletions,
    chat.ChatLines,
    chat.ResponsesPairs,
    transcripts.Transcripts,
)
_HOW_TO_RECORD = (
    "To get a log that has everything, run your app inside "
    '`with urusilla_autogen.record("traffic.jsonl"):`, or the same with urusilla_camel.'
)
_SHAPE = (
    'A log needs one JSON record a call, such as {"messages": [{"role": "user", "content": '
    '"..."}], '
    '"tools": [...], "response": {...}}, or one of the exports that docs/traffic.md lists.'
)
_NOT_A_CALL = Skip("a record that is not a model call")
_COPY = Skip("a copy of a call that was already read")
_MOST_KEYS_NAMED = 16


@dataclass
class Source:
    calls: int = 0
    without_usage: int = 0
    without_reply: int = 0
    lacks: tuple[str, ...] = ()  # what no log of this kind holds
    unanswered: int = 0  # conversations whose last message has no reply, and is in no call


def unanswered_note(source: Source) -> str:
    return (
        f"{source.unanswered:,} conversation(s) end in a message that has no reply, which is not "
        'counted. If such a record is a request that was sent, give it "response": null.'
    )


@dataclass
class Logs:
    """Iterating reads the files. `sources` and `skipped` then say what was found."""

    paths: Iterable[Path]
    tools: tuple[Body, ...] = ()  # for the calls that are logged without any
    progress: Progress | None = None
    tools_were_named: bool = True  # by --tools
    calls_given_tools: int = 0
    sources: dict[str, Source] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    first_skipped_at: dict[str, str] = field(default_factory=dict)
    outcomes: dict[object, bool | None] = field(default_factory=dict)  # recorded, by conversation

    def __iter__(self) -> Iterator[LoggedCall]:
        self.sources, self.skipped, self.calls_given_tools = {}, Counter(), 0
        self._unknown_keys: dict[str, None] = {}
        readers, paths = [kind() for kind in _READERS], list(log_files(self.paths))
        self._copies = Copies(len(paths))
        done, total = 0, sum(path.stat().st_size for path in paths) or 1
        for path in paths:
            self._copies.start_file()
            for line, record, position in records(path):
                yield from self._read(readers, record, path, line)
                if self.progress:
                    calls = sum(source.calls for source in self.sources.values())
                    self.progress(calls, (done + position) / total)
            done += path.stat().st_size
            for reader in readers:
                yield from self._counted(reader, reader.end_of_file(), path, 0)
        for reader in readers:
            yield from self._counted(reader, reader.end_of_logs(), None, 0)
        for reader in readers:
            if reader.unanswered and reader.name in self.sources:
                self.sources[reader.name].unanswered += reader.unanswered
        if not self.sources:
            raise InputError(self._why_nothing_was_read())

    def _why_nothing_was_read(self) -> str:
        names = canonical.clip(canonical.one_line(", ".join(map(str, self.paths))), 200)
        lines = [f"These logs hold no model call that can be read: {names}"]
        lines += [f"  {line}" for line in self.skipped_lines()]
        if self._unknown_keys:
            lines += [f"Their records have the keys: {', '.join(self._unknown_keys)}.", _SHAPE]
        return "\n".join([*lines, _HOW_TO_RECORD])

    def warnings(self) -> list[str]:
        if self.tools and self.tools_were_named and not self.calls_given_tools:
            return ["--tools was not used, since every call is logged with its own definitions."]
        return []

    def skipped_lines(self) -> list[str]:
        return [
            f"Skipped {count:,} x {reason}{self.first_skipped_at[reason]}"
            for reason, count in self.skipped.most_common()
        ]

    def _read(
        self, readers: list[Reader], record: object, path: Path, line: int
    ) -> Iterator[LoggedCall]:
        if not isinstance(record, dict):
            self._skip(record if isinstance(record, Skip) else _NOT_A_CALL, path, line)
        elif record.get("format") == OUTCOME_FORMAT:
            self.outcomes[base.conversation_of(record)] = base.success_of(record)
        elif reader := next((each for each in readers if each.claims(record)), None):
            for call in self._counted(reader, reader.read(record), path, line):
                base.label(call, record)
                yield call
        elif isinstance(page := record.get("data"), list) and page:  # as an API lists them
            for row in page:
                yield from self._read(readers, row, path, line)
        else:
            self._skip(_NOT_A_CALL, path, line)
            for key in islice(record, max(_MOST_KEYS_NAMED - len(self._unknown_keys), 0)):
                self._unknown_keys[canonical.one_line(canonical.clip(key, 40))] = None

    def _counted(
        self, reader: Reader, found: Iterator[LoggedCall | Skip], path: Path | None, line: int
    ) -> Iterator[LoggedCall]:
        while True:
            try:
                call = next(found)
            except StopIteration:
                return
            except (*MISSHAPEN, RecursionError):
                call = Skip(f"a misshapen record among {reader.name}")
            if isinstance(call, LoggedCall) and self._copies.is_copy(call, reader.has_unique_keys):
                call = _COPY
            if isinstance(call, Skip):
                self._skip(call, path, line)
                continue
            source = self.sources.setdefault(reader.name, Source(lacks=reader.lacks))
            source.calls += 1
            source.without_usage += call.response.usage.prompt is None
            source.without_reply += call.response.message is None
            call.framework = call.framework or reader.framework
            if self.tools and not call.request.tools:
                call.request = replace(call.request, tools=self.tools)
                self.calls_given_tools += 1
            yield call

    def _skip(self, skip: Skip, path: Path | None, line: int) -> None:
        self.skipped[skip.reason] += 1
        place = f" (first in {path}{f', line {line}' if line else ''})" if path else ""
        self.first_skipped_at.setdefault(skip.reason, canonical.one_line(place))
