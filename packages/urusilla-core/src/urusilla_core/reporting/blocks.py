"""What every output is made of. A view lists blocks, and `terminal` or `pages` renders them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct

Tone = Literal["lead", "warning", "plain", "note"]


class Text(Struct, frozen=True):
    text: str
    tone: Tone = "plain"
    verbatim: bool = False  # it quotes a user, so its backticks do not mark code
    in_a_terminal: str = ""  # a further sentence, which a page leaves out


class Items(Struct, frozen=True):
    """A user's or a model's words, listed under the text before them."""

    lines: Sequence[str]


class Quote(Struct, frozen=True):
    """What a model is sent, or its reply."""

    text: str
    is_reply: bool = False


class Code(Struct, frozen=True):
    """Lines to paste."""

    lines: Sequence[str]


class Next(Struct, frozen=True):
    """It stays in its place on a page, and is a terminal's last line."""

    words: str
    arguments: str
    terminal_only: bool = False

    @property
    def command(self) -> str:
        return f"urusilla-lab {self.arguments}"


class Table(Struct, frozen=True):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    links: Sequence[str] = ()  # on a page, where each row's first cell leads


class Facts(Struct, frozen=True):
    pairs: Mapping[str, str]
    warns_of: Collection[str] = ()  # the labels of what not to do


class Bar(NamedTuple):
    value: float
    words: str
    kind: str = ""  # its colour, as the legend names it


class Bars(Struct, frozen=True):
    id: str
    rows: Sequence[tuple[str, Sequence[Bar]]]
    legend: Mapping[str, str] | None = None  # words for each kind
    scale: float = 0  # the axis reaches at least this


class Shares(Struct, frozen=True):
    """For each arm, one bar that is split into parts, and its total in words."""

    rows: Sequence[tuple[str, Mapping[str, int], str]]
    legend: Mapping[str, str]


class Point(NamedTuple):
    name: str
    label: str  # in the legend
    role: str  # baseline, chosen, unsafe or other
    is_baseline: bool  # which an unsafe arm may be too
    x: float
    y: float
    x_at_worst: float
    saving: tuple[float, float]
    is_bounded: bool  # its saving is known only to lie within `saving`
    label_y: float = 0


class Scatter(Struct, frozen=True):
    """Saving against success: x in percent, y in pixels."""

    HEIGHT: ClassVar = 300
    TOP: ClassVar = 26
    BOTTOM: ClassVar = 256
    LEFT: ClassVar = 14.0
    RIGHT: ClassVar = 88.0
    LABELS: ClassVar = 93.0

    saving_title: str
    success_title: str
    points: Sequence[Point]
    saving_ticks: Mapping[str, float]
    success_ticks: Mapping[str, float]
    margin_x: float
    caption: str


class Hop(NamedTuple):
    name: str
    about: str
    stages: Mapping[str, bool | None]  # None where the hop did not get there
    notes: Sequence[str]


class Chain(Struct, frozen=True):
    hops: Sequence[Hop]


class Trial(NamedTuple):
    arm: str
    outcome: str
    failed_alone: bool  # where the baseline succeeded
    is_control: bool  # it is meant to fail, so a filter passes over it unless it is named
    tokens: str
    blocks: Sequence["Block"]


class Trials(Struct, frozen=True):
    """Each task's trials side by side, under a filter."""

    rows: Sequence[tuple[str, Sequence["Block"], Sequence[Trial]]]  # with what they share
    arms: Sequence[str]
    failure_names: Mapping[str, str]


class Card(Struct, frozen=True):
    outcome: str  # a page colours the card by it
    blocks: Sequence["Block"]


class Section(Struct, frozen=True):
    """It is left out where it has nothing to show. A terminal prints it only with `--details`."""

    title: str
    blocks: Sequence["Block"]
    folded: bool = False  # on a screen
    page_only: bool = False


Drawing = Bars | Shares | Scatter | Trials  # only a page shows these
Block = Text | Items | Quote | Code | Next | Table | Facts | Chain | Card | Section | Drawing


def texts(lines: Iterable[str], tone: Tone = "plain", *, verbatim: bool = False) -> list[Block]:
    return [Text(line, tone, verbatim) for line in lines]


def left_out(total: int, shown: int, what: str) -> list[Block]:
    """The note that stands beside a list that is cut."""
    words = f"This leaves out the {total - shown:,} {what}. `--json` lists them."
    return [Text(words, "note")] if total > shown else []
