"""Blocks and lines for a terminal. No text is ever read as markup or as an escape code."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import rich.table
import rich.text
from rich import box
from rich.console import Console

from urusilla_core.base.canonical import one_line
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Chain,
    Code,
    Drawing,
    Facts,
    Items,
    Next,
    Quote,
    Scatter,
    Section,
    Table,
    Text,
)
from urusilla_core.reporting.text import visible

_WIDTH, _HEIGHT, _WIDEST_TABLE = 100, 30, 1000
_STYLES = {"lead": "bold", "warning": "bold yellow", "plain": "", "note": "dim"}
_MARKS = {True: "yes", False: "NO", None: "-"}


def _is_shown(block: Block) -> bool:
    if isinstance(block, Section):
        return not block.page_only and any(map(_is_shown, block.blocks))
    return not isinstance(block, Drawing) or isinstance(block, Scatter)


def _next_steps(blocks: Iterable[Block]) -> Iterator[Next]:
    for block in blocks:
        if isinstance(block, Next):
            yield block
        elif isinstance(block, Card | Section):
            yield from _next_steps(block.blocks)


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self.console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = max(self.console.width, _WIDTH)
        self._has_printed = False
        self._needs_gap = False

    def say(self, text: str = "", style: str = "") -> None:
        """One line, left for the terminal to wrap, so that commands and paths can be copied."""
        self._gap()
        self.console.print(rich.text.Text(visible(text), style), soft_wrap=True)

    def prose(self, text: str, style: str = "", label: str = "") -> None:
        """Sentences, wrapped between words. Further lines are indented as far as the `label`."""
        text = visible(one_line(text))
        indent = " " * (len(label) + len(text) - len(text.lstrip(" ")))
        lines = textwrap.wrap(
            text,
            min(self.console.width, _WIDTH),
            initial_indent=label,
            subsequent_indent=indent,
            break_on_hyphens=False,
            break_long_words=False,
        )
        self.say("\n".join(lines), style)

    def show(self, blocks: Sequence[Block], *, details: bool = True) -> None:
        self._blocks([each for each in blocks if details or not isinstance(each, Section)])
        for step in _next_steps(blocks):
            self._needs_gap = True
            if len(line := f"{step.words}: {step.command}") <= _WIDTH:
                self.say(line)
            else:
                self.prose(f"{step.words}:")
                self.say(step.command)

    def _blocks(self, blocks: Iterable[Block]) -> None:
        for block in filter(_is_shown, blocks):
            match block:
                case Text(text, tone, _, more):
                    self.prose(f"{text} {more}".rstrip(), _STYLES[tone])
                case Items(lines):
                    for line in lines:
                        self.prose(f"  {line}")
                case Quote(text):
                    self.say(textwrap.indent(text, "    "), "dim")
                case Code(lines):
                    self.say("\n".join(lines))
                case Table():
                    self._table(block)
                case Facts(pairs):
                    width = max(map(len, pairs))
                    for label, value in pairs.items():
                        style = _STYLES["warning" if label in block.warns_of else "plain"]
                        self.prose(value, style, label=f"{label + ':':<{width + 2}}")
                case Scatter(points=points):  # its legend says what each arm's id stands for
                    self._blocks([Items([p.label for p in points if p.label != p.name])])
                case Chain():
                    self._chain(block)
                case Card() | Section():
                    self._needs_gap = True
                    if isinstance(block, Section) and block.title:
                        self.say(block.title, "bold")
                    self._blocks(block.blocks)
                    self._needs_gap = True

    def _gap(self) -> None:
        """A blank line is put off until something follows it, so that two never meet."""
        if self._needs_gap and self._has_printed:
            self.console.print()
        self._has_printed = True
        self._needs_gap = False

    def _chain(self, chain: Chain) -> None:
        self.say("seed", "bold")
        for hop in chain.hops:
            self.say(f"  |\n  v\n{hop.name} ({hop.about})", "bold")
            stages = "  ".join(f"{name}: {_MARKS[ok]}" for name, ok in hop.stages.items())
            for line in (stages, *hop.notes):
                self.say(f"  {line}")
        self._needs_gap = True

    def _table(self, table: Table) -> None:
        self._gap()
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, title in enumerate(table.header):
            drawn.add_column(
                rich.text.Text(visible(title)),
                justify="right" if index else "left",
                overflow="fold",
            )
        for row in table.rows:
            drawn.add_row(*(rich.text.Text(visible(one_line(cell))) for cell in row))
        # A pipe has no edge, so its tables are never folded.
        width = self.console.width
        self.console.width = width if self.console.is_terminal else _WIDEST_TABLE
        self.console.print(drawn)
        self.console.width = width
        self._needs_gap = True


def room_for(wanted: Sequence[Block], *, beside: Sequence[Block]) -> int:
    """How many of `wanted`, from its start, fit on one screen with the blocks `beside` them."""
    for count, block in enumerate(wanted):
        out, text = Terminal(), io.StringIO()
        out.console = Console(file=text, width=_WIDTH, force_terminal=False)
        out.show([*beside, *wanted[: count + 1]])
        lines = text.getvalue().splitlines()
        is_too_wide = isinstance(block, Table) and "─" * (_WIDTH + 1) in text.getvalue()
        if len(lines) > _HEIGHT or is_too_wide:
            return count
    return len(wanted)
