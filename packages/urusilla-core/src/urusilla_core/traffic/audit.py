"""Where a log's tokens go, and the most that each format could save. Offline, in one pass."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from urusilla_core.files import Closed
from urusilla_core.formats import registry
from urusilla_core.traffic.calls import LoggedCall
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import INPUT_PARTS, CallSize, Meter
from urusilla_core.traffic.readers import Logs, Source
from urusilla_core.traffic.savings import Measured, Sample

AUDIT_FORMAT = "urusilla-lab-audit/1"
PARTS = (*INPUT_PARTS, "replies")
_MOST_AGENTS, _OTHER_AGENTS = 1000, "(all others)"
_HEAVIEST_FIELDS = 8
_TEMPLATE_TOKENS = 3  # that a chat template adds to each message
_WIDEST_GAP, _MOST_GAPS_NAMED = 0.25, 5


class FormatSaving(Closed, frozen=True):
    input_saving_percent: float  # with teaching and resending; negative where it costs more
    input_tokens_saved: int
    payloads_carried_percent: float | None


class Applied(Closed, frozen=True):
    """What a format that the app already applies has saved, against its own originals."""

    formats: list[str]
    calls: int
    input_tokens_saved: int
    input_saving_percent: float


class AgentAudit(Closed, frozen=True):
    calls: int
    input_tokens: int
    tokens: dict[str, int]
    payload_tokens: int  # new and resent alike
    best_format: str | None  # None where none of its calls was sampled, or none saves
    input_saving_percent: float | None


class Reported(Closed, frozen=True):
    """The provider's own counts, over the calls that have them."""

    calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None


class Audit(Closed, frozen=True):
    format: str
    calls: int
    tokenizer: str | None  # None: counted roughly, in word pieces
    input_tokens: int
    tokens: dict[str, int]
    payload_tokens: int
    calls_with_payloads: int
    calls_sampled: int
    reported: Reported
    agents: dict[str, AgentAudit]
    formats: dict[str, FormatSaving]
    heaviest_fields: dict[str, float]  # percent of the payloads' tokens
    applied: Applied | None
    sources: dict[str, Source]
    skipped: list[str]
    conversations: int
    warnings: list[str]


@dataclass
class _Totals:
    calls: int = 0
    calls_with_payloads: int = 0
    input_tokens: int = 0
    payload_tokens: int = 0
    parts: Counter[str] = field(default_factory=Counter)
    ours: int = 0  # input tokens, of the calls that the provider counted too
    theirs: int = 0

    def add(self, size: CallSize) -> None:
        self.calls += 1
        self.calls_with_payloads += bool(size.payload_tokens)
        self.input_tokens += size.input_tokens
        self.payload_tokens += size.payload_tokens
        self.parts.update(size.parts)

    def savings(self, measured: Measured) -> dict[str, FormatSaving]:
        """Largest first."""
        saved = {
            name: measured.projected(name, self.calls_with_payloads, self.payload_tokens)
            for name in registry.data_formats()
        }
        return {
            name: FormatSaving(
                _percent(saved[name], self.input_tokens),
                round(saved[name]),
                _percent(measured.payloads - measured.not_carried[name], measured.payloads)
                if measured.payloads
                else None,
            )
            for name in sorted(saved, key=lambda name: -saved[name])
        }


def _percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 1) + 0.0 if whole else 0.0


class Auditor:
    def __init__(self, meter: Meter) -> None:
        self._meter, self._sample = meter, Sample(meter)
        self._all, self._agents = _Totals(), dict[str, _Totals]()
        self._reported: Counter[str] = Counter()
        self._applied_formats: set[str] = set()
        self._conversations, self._undefined_tool_calls = Conversations(), 0
        self._applied_calls = self._applied_saving = 0

    def add(self, call: LoggedCall) -> None:
        size = self._meter.call(call)
        if call.agent not in self._agents and len(self._agents) >= _MOST_AGENTS:
            call.agent = _OTHER_AGENTS
        totals = self._agents.setdefault(call.agent, _Totals())
        for each in (self._all, totals):
            each.add(size)
        if size.payload_tokens:
            self._sample.offer(call, size.payload_tokens)
        self._conversations.add(call)
        usage, reply = call.response.usage, call.response.message
        self._undefined_tool_calls += bool(reply and reply.tool_calls and not call.request.tools)
        if usage.prompt and usage.completion:
            self._reported.update(calls=1, prompt=usage.prompt, reply=usage.completion)
            if usage.cached is not None:
                self._reported.update(cached=usage.cached)
        if usage.prompt and not any(each.has_media for each in call.request.messages):
            totals.theirs += usage.prompt
            totals.ours += size.input_tokens + _TEMPLATE_TOKENS * (len(call.request.messages) + 1)
        self._applied_calls += bool(call.rewritten)
        for index, (name, original) in call.rewritten.items():
            sent = call.request.messages[index].text
            self._applied_saving += (
                self._meter.text(original).tokens - self._meter.text(sent).tokens
            )
            self._applied_formats.add(name)

    def result(self, logs: Logs) -> Audit:
        totals, (measured, by_agent) = self._all, self._sample.measure()
        by_size = sorted(self._agents.items(), key=lambda each: -each[1].parts.total())
        saved, reported = self._applied_saving, self._reported
        return Audit(
            format=AUDIT_FORMAT,
            calls=totals.calls,
            tokenizer=self._meter.tokenizer,
            input_tokens=totals.input_tokens,
            tokens={part: totals.parts[part] for part in PARTS},
            payload_tokens=totals.payload_tokens,
            calls_with_payloads=totals.calls_with_payloads,
            calls_sampled=measured.calls,
            reported=Reported(
                reported["calls"],
                reported.get("prompt"),
                reported.get("reply"),
                reported.get("cached"),
            ),
            agents={name: _agent(own, by_agent.get(name)) for name, own in by_size},
            formats=totals.savings(measured),
            heaviest_fields={
                name: _percent(count, measured.fields.total())
                for name, count in measured.fields.most_common(_HEAVIEST_FIELDS)
            },
            applied=Applied(
                sorted(self._applied_formats),
                self._applied_calls,
                saved,
                _percent(saved, totals.input_tokens + saved),
            )
            if self._applied_calls
            else None,
            sources=logs.sources,
            skipped=logs.skipped_lines(),
            conversations=self._conversations.count(),
            warnings=[*logs.warnings(), *self._warnings()],
        )

    def _warnings(self) -> Iterator[str]:
        if self._undefined_tool_calls:
            yield (
                f"{self._undefined_tool_calls:,} call(s) were answered by a tool call, and the log "
                "lacks their tool definitions, so the input is undercounted. Give the definitions "
                "with --tools FILE."
            )
        gaps = [
            f"For {name}, the provider counted {own.theirs:,} input tokens, and the log holds "
            "about "
            f"{own.ours:,}. "
            + (
                "Something is missing from the log, such as tool definitions or a system prompt."
                if own.theirs > own.ours
                else "The provider's count may leave out cached tokens, or it cut the prompts."
            )
            for name, own in self._agents.items()
            if self._meter.tokenizer and abs(own.theirs - own.ours) > _WIDEST_GAP * own.theirs
        ]
        yield from gaps[:_MOST_GAPS_NAMED]


def _agent(totals: _Totals, measured: Measured | None) -> AgentAudit:
    name, best = next(iter(totals.savings(measured or Measured()).items()))
    is_known = measured is not None or not totals.payload_tokens
    return AgentAudit(
        totals.calls,
        totals.input_tokens,
        {part: totals.parts[part] for part in PARTS},
        totals.payload_tokens,
        name if best.input_tokens_saved > 0 else None,
        max(best.input_saving_percent, 0) if is_known else None,
    )


def audit(logs: Logs) -> Audit:
    auditor = Auditor(Meter())
    for call in logs:
        auditor.add(call)
    return auditor.result(logs)
