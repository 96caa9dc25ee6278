"""What each format would save on each text that holds data.

Every text is measured while that is affordable. Past that, a text is measured with a known chance
that grows with its size, and stands for those that were not. The estimate is unbiased, and has an
interval.
"""

import math
import operator
from collections import Counter
from dataclasses import dataclass
from itertools import repeat
from random import Random

import msgspec

from urusilla_core.base import canonical
from urusilla_core.base.intervals import Interval
from urusilla_core.formats import registry
from urusilla_core.runtime.policy import payloads
from urusilla_core.runtime.policy.formatting import Formatting
from urusilla_core.traffic.counting import Layout, Meter

FORMATS = registry.data_formats()
_SHORTEST = FORMATS.index(registry.SHORTEST)
_ALWAYS_MEASURED = 40  # texts
_FIRST_CHARACTERS, _SHARE_OF_LOG = 600_000, 0.004  # that every format renders and reads back
_REMEMBERED = 200_000


@dataclass(slots=True)
class _Measured:
    chance: float
    saved: list[float]  # by format, with the correction for the texts that it stands for
    surprises: list[float]  # by format: how far it was from what the texts before it had saved
    needs_teaching: list[bool]
    payloads: int
    not_carried: list[int]
    fields: Counter[str]
    uses: int = 0


class FormatSavings:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._random = Random(0)
        self._formattings = [Formatting(name) for name in FORMATS]
        self.teaching = [meter.count(each.teaching) for each in self._formattings]
        self._known: dict[int, _Measured | None] = {}  # by a text's hash
        self._measured: list[_Measured] = []
        self._rates = [0.0] * len(FORMATS)  # tokens saved, for each token of payload
        self._measured_tokens = self._texts = self._characters = 0
        self.log_characters = 0  # that have been read
        self.calls_measured = 0  # in every payload
        # Of the latest request, which the next may go on from.
        self.shortest: list[float] = []  # what that format saves on each message
        self._saved: list[float] = []
        self._is_taught: list[bool] = []
        self._is_measured = True

    def on_call(self, layout: Layout) -> list[float] | None:
        """By format, the tokens saved on a request. None if it holds no data."""
        if not layout.first_new:
            self.shortest, self._saved = [], [0.0] * len(FORMATS)
            self._is_taught, self._is_measured = [False] * len(FORMATS), True
        self.log_characters += 4 * layout.ends[-1]
        for index in range(layout.first_new, len(layout.sizes)):
            if not (payload_tokens := layout.sizes[index].payload_tokens):
                self.shortest.append(0)
                continue
            saved, needs = self._on_text(layout.request.messages[index].text, payload_tokens)
            self.shortest.append(saved[_SHORTEST])
            self._saved = list(map(operator.add, self._saved, saved))
            self._is_taught = list(map(operator.or_, self._is_taught, needs or repeat(True)))
            self._is_measured &= needs is not None
        if not layout.payload_tokens:
            return None
        self.calls_measured += self._is_measured
        teaching = map(operator.mul, self.teaching, self._is_taught)
        return list(map(operator.sub, self._saved, teaching))

    def _on_text(self, text: str, payload_tokens: int) -> tuple[list[float], list[bool] | None]:
        """By format, the tokens saved, and whether it needs its teaching if that was measured."""
        if (key := hash(text)) not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = self._perhaps_measured(text, payload_tokens)
        if (found := self._known[key]) is None:
            return [rate * payload_tokens for rate in self._rates], None
        found.uses += 1
        return found.saved, found.needs_teaching

    def _perhaps_measured(self, text: str, payload_tokens: int) -> _Measured | None:
        self._texts, self._characters = self._texts + 1, self._characters + len(text)
        read = self._characters
        affordable = (_FIRST_CHARACTERS / read) ** 2 + _SHARE_OF_LOG * self.log_characters / read
        chance = min(affordable * max(len(text) * self._texts / self._characters, 1), 1)
        if self._texts <= _ALWAYS_MEASURED or affordable >= 1:
            chance = 1
        elif chance < 1 and self._random.random() >= chance:
            return None
        count, searched = self._meter.count, payloads.find(text)
        results = [each.rewrite(text, searched) for each in self._formattings]
        before = self._meter.text(text, is_searched=True).tokens
        saved = [0 if each.text == text else before - count(each.text) for each in results]
        surprises = [
            own - rate * payload_tokens for own, rate in zip(saved, self._rates, strict=True)
        ]
        self._measured_tokens += payload_tokens
        self._rates = [
            rate + surprise / self._measured_tokens
            for rate, surprise in zip(self._rates, surprises, strict=True)
        ]
        measured = _Measured(
            chance,
            [own + more * (1 / chance - 1) for own, more in zip(saved, surprises, strict=True)],
            surprises,
            [each.is_in_format for each in results],
            len(searched.payloads),
            [each.left_unchanged for each in results],
            self._field_weights(searched.payloads),
        )
        self._measured.append(measured)
        return measured

    def _field_weights(self, found: list[payloads.Payload]) -> Counter[str]:
        """The tokens of each field that holds no object."""
        spelled = dict[str, list[str]]()
        for node, _ in canonical.walk([payload.value for payload in found]):
            for key, value in node.items() if isinstance(node, dict) else ():
                if not any(isinstance(each, dict) for each, _ in canonical.walk(value)):
                    spelled.setdefault(key, []).append(
                        msgspec.json.encode({key: value}).decode()[1:-1]
                    )
        return Counter({key: self._meter.count(",".join(each)) for key, each in spelled.items()})

    def interval(self, name: str, saved: float, whole: float) -> Interval | None:
        """Of `saved` as a percentage. None where every text was measured."""
        if self._texts == len(self._measured):
            return None
        index = FORMATS.index(name)
        variance = math.fsum(
            (1 - each.chance) * (each.uses * each.surprises[index] / each.chance) ** 2
            for each in self._measured
        )
        half = 1.96 * math.sqrt(variance)
        return math.floor(1000 * (saved - half) / whole) / 10, math.ceil(
            1000 * (saved + half) / whole
        ) / 10

    def carried_share(self, name: str) -> float | None:
        index = FORMATS.index(name)
        total = sum(each.payloads * each.uses / each.chance for each in self._measured)
        missed = sum(each.not_carried[index] * each.uses / each.chance for each in self._measured)
        return 1 - missed / total if total else None

    def fields(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for each in self._measured:
            total.update(
                {name: round(n * each.uses / each.chance) for name, n in each.fields.items()}
            )
        return total
