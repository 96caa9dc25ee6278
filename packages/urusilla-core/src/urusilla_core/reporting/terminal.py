"""Tables and lines for a terminal. No text is ever read as markup or as an escape code."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from urusilla_core.base.canonical import one_line
from urusilla_core.reporting.text import visible

_PIPE_WIDTH, _WIDEST_TABLE = 100, 1000


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self.console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = max(self.console.width, _PIPE_WIDTH)

    def say(self, text: str = "", style: str = "") -> None:
        """One line, left for the terminal to wrap, so that commands and paths can be copied."""
        self.console.print(Text(visible(text), style), soft_wrap=True)

    def prose(self, text: str, style: str = "") -> None:
        """Sentences. A terminal gets them wrapped between words, and a pipe gets them whole."""
        text = one_line(text)
        if self.console.is_terminal:
            indent = " " * (len(text) - len(text.lstrip(" ")))
            width = min(self.console.width, _PIPE_WIDTH)
            text = textwrap.fill(
                visible(text), width, subsequent_indent=indent, break_on_hyphens=False
            )
        self.say(text, style)

    def quote(self, text: str) -> None:
        self.say(textwrap.indent(text, "    "), "dim")

    def facts(self, facts: dict[str, str]) -> None:
        width = max(map(len, facts))
        for label, value in facts.items():
            self.say(f"{label + ':':<{width + 2}}{value}")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, title in enumerate(header):
            table.add_column(
                Text(visible(title)), justify="right" if index else "left", overflow="fold"
            )
        for row in rows:
            table.add_row(*(Text(visible(one_line(cell))) for cell in row))
        # A pipe has no edge, so its tables are never folded.
        width = self.console.width
        self.console.width = width if self.console.is_terminal else _WIDEST_TABLE
        self.console.print(table)
        self.console.width = width
        self.say()
