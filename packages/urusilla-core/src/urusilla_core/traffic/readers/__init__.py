"""Reads logs of model calls, whichever program wrote them. Nothing in a log is run or fetched."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, Request
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.runtime import callers
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name, as_time, days_of
from urusilla_core.runtime.lines import FAILURE_FORMAT, OUTCOME_FORMAT
from urusilla_core.traffic.readers import autogen, base, camel, chat, gateways, spans, transcripts
from urusilla_core.traffic.readers.base import FAILED, Copies, Reader, Record, Skip
from urusilla_core.traffic.readers.period import Period
from urusilla_core.traffic.readers.records import log_files, records
from urusilla_core.traffic.readers.reruns import Reruns

Progress = Callable[[int, float], None]  # is told the calls read, and their share of all

_READERS: tuple[type[Reader], ...] = (
    chat.Recordings,
    autogen.Events,
    autogen.FileLog,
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
    "To get a log that has everything, run your app as "
    "`urusilla-lab record traffic.jsonl -- python app.py`."
)
_SHAPE = (
    'A log needs one JSON record a call, such as {"messages": [{"role": "user", "content": '
    '"..."}], '
    '"tools": [...], "response": {...}}, or one of the exports that docs/traffic.md lists.'
)
_NOT_A_CALL = Skip("a record that is not a model call")
_COPY = Skip("a copy of a call that was already read")
_UNTIMED = Skip("a call without a time, which --since and --until cannot place")
# Any other failure came after the provider had the request.
_NEVER_BILLED = re.compile(r"HTTP (?!408|504|524)|Connect|Pool|Proxy|Unsupported|LocalProtocol")
_MOST_KEYS_NAMED = 16
_HELD_CALLS, _LONGEST_REPLY_S = 16, 600
_MOST_BYTES_TURNED, _BYTES_A_PART = 40_000_000, 3000  # in memory, for a message or a definition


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


def refusals_note(calls: int) -> str:
    return (
        f"The provider refused the policy's changes, so {calls:,} call(s) went without some or all "
        "of them. The app saw no error, and those calls saved less."
    )


def _oldest_first(calls: Iterator[LoggedCall]) -> Iterator[LoggedCall]:
    """Many exports begin with the newest call. Those are turned round, a stretch at a time."""
    run: list[LoggedCall] = []
    size = 0

    def in_order() -> list[LoggedCall]:
        return run[::-1] if len(run) > 2 and run[0].at != run[-1].at else run

    for call in calls:
        if run and call.at and call.at <= (run[-1].at or 0) and size < _MOST_BYTES_TURNED:
            size += _BYTES_A_PART * (len(call.request.messages) + len(call.request.tools))
            size += sum(len(each.text) for each in call.request.messages)
        else:
            yield from in_order()
            run, size = [], 0
        run.append(call)
    yield from in_order()


@dataclass
class Logs:
    """Iterating reads the files. `sources` and `skipped` then say what was found."""

    paths: list[Path]
    tools: tuple[Body, ...] = ()  # for the calls that are logged without any
    progress: Progress | None = None
    tools_were_named: bool = True  # by --tools
    calls_given_tools: int = 0
    sources: dict[str, Source] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    first_skipped_at: dict[str, str] = field(default_factory=dict)
    agent: str | None = None  # whose calls alone are wanted
    model: str | None = None  # likewise
    period: Period = field(default_factory=Period)  # likewise
    caller: str | None = None  # a label, which becomes the name of the calls that it fits
    may_be_billed: int = 0  # calls that failed after the provider had them
    # By conversation, each with its time where the log has one.
    outcomes: dict[object, tuple[bool | None, float | None]] = field(default_factory=dict)
    failures: list[LoggedCall] = field(default_factory=list)  # with their labels alone

    def __iter__(self) -> Iterator[LoggedCall]:
        agents, models, wanted = Counter[str](), Counter[str](), 0
        label = next(filter(callers.is_a_label, filter(None, (self.agent, self.caller))), None)
        times: list[float] = []  # the first and the last
        for call in _oldest_first(self._whole_replies()):
            if label and call.agent == UNNAMED and callers.label_of(call.request) == label:
                call.agent = label
            if self.agent or self.model:
                agents[call.agent] += 1
                models[call.served_model] += 1
            times = [min([call.at, *times]), max([call.at, *times])] if call.at else times
            if self._is_wanted(call):
                wanted += 1
                yield call
            elif self.period.is_limited and not call.at:
                self._skip(_UNTIMED, None, 0)
        if not wanted and self.period.is_limited:
            days = days_of(times)
            held = (
                f"Their calls are from {days[0]} to {days[1]}." if days else "They have no times."
            )
            raise InputError(f"No call in these logs is within --since and --until. {held}")
        if not wanted:
            known = [canonical.clip(", ".join(each), 300) for each in (agents, models)]
            raise InputError(
                "No call in these logs is of that --agent or --model. Their agents are: "
                f"{known[0]}. Their models are: {known[1]}."
            )

    def _is_wanted(self, call: LoggedCall) -> bool:
        is_of_agent = self.agent is None or call.agent == as_name(self.agent)
        is_of_model = self.model is None or call.is_of(self.model)
        return is_of_agent and is_of_model and self.period.holds(call.at)

    def _whole_replies(self) -> Iterator[LoggedCall]:
        """Some logs write a reply again as it grows, so each call is held back for a while."""
        self._held: deque[LoggedCall] = deque()
        for call in self._every_call():
            self._held.append(call)
            if len(self._held) > _HELD_CALLS:
                yield self._held.popleft()
        yield from self._held

    def _has_grown(self, call: LoggedCall) -> bool:
        for earlier in self._held if call.reply_id else ():
            if (earlier.reply_id, earlier.request) == (call.reply_id, call.request):
                is_same_call = (earlier.agent, earlier.key) == (call.agent, call.key)
                if is_same_call and abs((call.at or 0) - (earlier.at or 0)) < _LONGEST_REPLY_S:
                    earlier.response = call.response
                    return True
        return False

    def _every_call(self) -> Iterator[LoggedCall]:
        self.failures, self.may_be_billed = [], 0
        self.sources, self.skipped, self.calls_given_tools = {}, Counter(), 0
        self._unknown_keys: dict[str, None] = {}
        readers, paths = [kind() for kind in _READERS], list(log_files(self.paths))
        self._copies, self._reruns = Copies(len(paths)), Reruns()
        done, total = 0, sum(path.stat().st_size for path in paths) or 1
        for path in paths:
            self._copies.start_file()
            for line, record, position in records(path):
                try:
                    yield from self._read(readers, record, path, line)
                except RecursionError:
                    raise InputError(
                        f"{path}, line {line}: its lists are nested too deeply to be a log. Export "
                        "one record a call."
                    ) from None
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
            name = self._reruns.name_now(base.conversation_of(record))
            self.outcomes[name] = base.success_of(record), as_time(record.get("at"))
        elif record.get("format") == FAILURE_FORMAT:
            self._skip(FAILED, path, line)
            self._keep_failure(record)
        elif reader := next((each for each in readers if each.claims(record)), None):
            failed = self.skipped[FAILED.reason]
            for call in self._counted(reader, reader.read(record), path, line):
                base.label(call, record)
                self._reruns.rename(call)
                yield call
            if self.skipped[FAILED.reason] > failed:
                self._keep_failure(record)
        elif isinstance(page := record.get("data"), list) and page:  # as an API lists them
            for row in page:
                yield from self._read(readers, row, path, line)
        else:
            self._skip(_NOT_A_CALL, path, line)
            for key in islice(record, max(_MOST_KEYS_NAMED - len(self._unknown_keys), 0)):
                self._unknown_keys[canonical.one_line(canonical.clip(key, 40))] = None

    def _keep_failure(self, record: Record) -> None:
        call = LoggedCall(
            Request(model=as_name(record.get("model"))),
            agent=as_name(record.get("agent")) or UNNAMED,
            at=as_time(record.get("at")),
        )
        base.label(call, record)
        if not self._is_wanted(call):
            return
        if (cause := record.get("failure")) and not _NEVER_BILLED.match(str(cause)):
            self.may_be_billed += 1
        if call.conversation is not None:
            call.conversation, call.failure = (
                self._reruns.name_now(call.conversation),
                as_name(cause),
            )
            self.failures.append(call)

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
            if isinstance(call, LoggedCall) and (
                self._copies.is_copy(call, reader) or self._has_grown(call)
            ):
                call = _COPY
            if isinstance(call, Skip):
                self._skip(call, path, line)
                continue
            source = self.sources.setdefault(reader.name, Source(lacks=reader.lacks))
            source.calls += 1
            source.without_usage += call.response.usage.prompt is None
            source.without_reply += call.response.message is None and not call.outline
            call.framework = call.framework or reader.framework
            if self.tools and not (call.request.tools or call.outline):
                call.request = replace(call.request, tools=self.tools)
                self.calls_given_tools += 1
            yield call

    def _skip(self, skip: Skip, path: Path | None, line: int) -> None:
        self.skipped[skip.reason] += 1
        place = f" (first in {path}{f', line {line}' if line else ''})" if path else ""
        self.first_skipped_at.setdefault(skip.reason, canonical.one_line(place))
