"""Reads logs of model calls, whichever program wrote them. Nothing in a log is run or fetched."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from urusilla_core.chat import Body
from urusilla_core.errors import InputError
from urusilla_core.traffic.calls import LoggedCall
from urusilla_core.traffic.readers import autogen, camel, chat, otel, transcripts
from urusilla_core.traffic.readers.base import Reader, Skip
from urusilla_core.traffic.readers.records import log_files, records

_READERS: tuple[type[Reader], ...] = (
    chat.Recordings,
    autogen.Events,
    autogen.DumpedMessages,
    autogen.SavedState,
    camel.ModelLogs,
    camel.Memory,
    camel.StepResults,
    otel.Spans,
    chat.Batches,
    chat.StoredCompletions,
    chat.ChatLines,
    transcripts.Transcripts,
)
_HOW_TO_RECORD = (
    "To get a log that has everything, run your app inside "
    '`with urusilla_autogen.record("traffic.jsonl"):`, or the same with urusilla_camel.'
)
_NOT_A_CALL = Skip("a record that is not a model call")


@dataclass
class Source:
    calls: int = 0
    without_usage: int = 0
    without_reply: int = 0
    lacks: tuple[str, ...] = ()  # what no log of this kind holds


@dataclass
class Logs:
    """Iterating reads the files. `sources` and `skipped` then say what was found."""

    paths: Iterable[Path]
    tools: tuple[Body, ...] = ()  # for the calls that are logged without any
    calls_given_tools: int = 0
    sources: dict[str, Source] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    first_skipped_at: dict[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[LoggedCall]:
        self.sources, self.skipped, self.calls_given_tools = {}, Counter(), 0
        readers = [kind() for kind in _READERS]
        for path in log_files(self.paths):
            for line, record in records(path):
                yield from self._read(readers, record, path, line)
            for reader in readers:
                yield from self._counted(reader, reader.end_of_file(), path, 0)
        for reader in readers:
            yield from self._counted(reader, reader.end_of_logs(), None, 0)
        if not self.sources:
            found = "".join(f"\n  {line}" for line in self.skipped_lines())
            raise InputError(
                f"These logs hold no model call that can be read.{found}\n{_HOW_TO_RECORD}"
            )

    def warnings(self) -> list[str]:
        if self.tools and not self.calls_given_tools:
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
        elif reader := next((each for each in readers if each.claims(record)), None):
            yield from self._counted(reader, reader.read(record), path, line)
        else:
            self._skip(_NOT_A_CALL, path, line)

    def _counted(
        self, reader: Reader, found: Iterator[LoggedCall | Skip], path: Path | None, line: int
    ) -> Iterator[LoggedCall]:
        while True:
            try:
                call = next(found)
            except StopIteration:
                return
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                call = Skip(f"a misshapen record among {reader.name}")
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
        self.first_skipped_at.setdefault(skip.reason, place)
