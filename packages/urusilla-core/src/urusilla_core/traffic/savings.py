"""What each format would save, found by rewriting a sample of the calls."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import NamedTuple

from urusilla_core import canonical
from urusilla_core.formats import registry
from urusilla_core.policy import payloads
from urusilla_core.policy.formatting import Formatting
from urusilla_core.traffic.calls import LoggedCall
from urusilla_core.traffic.counting import Meter

_MOST_CALLS = 400
_MOST_HELD_CHARACTERS = 20_000_000
_MOST_REWRITTEN_CHARACTERS = 400_000  # every format renders these, and reads them back


class _Sampled(NamedTuple):
    rank: float
    agent: str
    texts: list[str]  # of the messages that hold a payload
    payload_tokens: int


@dataclass
class Measured:
    """Over some sampled calls. Each counter is by format, and `fields` by the field's name."""

    calls: int = 0
    payload_tokens: int = 0
    payloads: int = 0
    saved: Counter[str] = field(default_factory=Counter)
    teaching: Counter[str] = field(default_factory=Counter)
    not_carried: Counter[str] = field(default_factory=Counter)
    fields: Counter[str] = field(default_factory=Counter)

    def projected(self, name: str, calls: int, payload_tokens: int) -> float:
        """The tokens saved over all the calls that hold payloads."""
        if not self.calls:
            return 0
        saved = self.saved[name] * payload_tokens / self.payload_tokens
        return saved - self.teaching[name] * calls / self.calls


class Sample:
    """A seeded, uniform sample of the calls that hold payloads, in bounded memory."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._random = meter, Random(0)
        self._heap: list[_Sampled] = []
        self._held = 0

    def offer(self, call: LoggedCall, payload_tokens: int) -> None:
        rank = self._random.random()
        if len(self._heap) == _MOST_CALLS and rank < self._heap[0].rank:
            return
        messages = call.request.messages
        searched = (
            each.text for i, each in enumerate(messages) if payloads.is_searched(messages, i)
        )
        texts = [
            text for text in searched if self._meter.text(text, is_searched=True).payload_tokens
        ]
        heapq.heappush(self._heap, _Sampled(rank, call.agent, texts, payload_tokens))
        self._held += sum(map(len, texts))
        while len(self._heap) > (1 if self._held > _MOST_HELD_CHARACTERS else _MOST_CALLS):
            self._held -= sum(map(len, heapq.heappop(self._heap).texts))

    def _affordable(self) -> Iterator[_Sampled]:
        distinct: set[str] = set()
        size = 0
        for call in sorted(self._heap, reverse=True):
            if size > _MOST_REWRITTEN_CHARACTERS:
                return
            size += sum(map(len, set(call.texts) - distinct))
            distinct.update(call.texts)
            yield call

    def measure(self) -> tuple[Measured, dict[str, Measured]]:
        """For all agents together, and for each."""
        rewriters = {name: Formatting(name) for name in registry.data_formats()}
        count, weights = cache(self._meter.count), cache(self._field_weights)
        overall, by_agent = Measured(), dict[str, Measured]()
        for call in self._affordable():
            own = by_agent.setdefault(call.agent, Measured())
            for total in (overall, own):
                total.calls += 1
                total.payload_tokens += call.payload_tokens
                for found, fields in map(weights, call.texts):
                    total.payloads += found
                    total.fields.update(fields)
                for name, rewriter in rewriters.items():
                    results = [rewriter.rewrite_text(text) for text in call.texts]
                    if any(result.is_in_format for result in results):
                        total.teaching[name] += count(rewriter.teaching)
                    for text, result in zip(call.texts, results, strict=True):
                        total.saved[name] += count(text) - count(result.text)
                        total.not_carried[name] += result.left_unchanged
        return overall, by_agent

    def _field_weights(self, text: str) -> tuple[int, Counter[str]]:
        """How many payloads it holds, and the tokens of each field that holds no object."""
        found, spelled = payloads.find(text).payloads, dict[str, list[str]]()
        for node, _ in canonical.walk([payload.value for payload in found]):
            for key, value in node.items() if isinstance(node, dict) else ():
                if not any(isinstance(each, dict) for each, _ in canonical.walk(value)):
                    spelled.setdefault(key, []).append(canonical.minified({key: value})[1:-1])
        weights = {key: self._meter.count(",".join(each)) for key, each in spelled.items()}
        return len(found), Counter(weights)
