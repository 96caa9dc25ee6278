"""Blocks as a self-contained HTML page."""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from urusilla_core.base import files
from urusilla_core.reporting.blocks import Block
from urusilla_core.reporting.text import visible

_MARK = b"urusilla-lab-page/"  # in every page's head


def _with_whole_flags(text: str) -> Markup:
    """A browser would break a line after a flag's dashes."""
    pieces = re.split(r"(?<![\w-])(--[a-z][a-z-]{0,28})", visible(text))
    return Markup().join(
        Markup('<span class="flag">{}</span>').format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _with_code(sentence: str) -> Markup:
    """For our own sentences, which put a setting or a command in backticks."""
    pieces = map(_with_whole_flags, re.split(r"`([^`]+)`", sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _breakable(text: str, longest: int = 22) -> Markup:
    """Tables and charts keep words whole, except one so long that it would widen the page."""
    pieces = re.split(rf"([^\s-]{{{longest + 1},}})", visible(text))
    return Markup().join(
        Markup('<span class="long">{}</span>').format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


@cache
def _environment() -> Environment:
    def printable(value: Any) -> Any:
        return visible(value) if type(value) is str else value

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (resources.files(__package__) / "templates" / "filter.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.filters["with_code"] = _with_code
    environment.filters["with_whole_flags"] = _with_whole_flags
    environment.filters["breakable"] = _breakable
    environment.filters["macro_name"] = lambda block: type(block).__name__
    environment.filters["slug"] = lambda title: "about-" + re.sub(r"\W+", "-", title.lower())
    environment.globals.update(script=script, script_hash=script_hash)
    return environment


def write(
    path: str | Path,
    title: str,
    blocks: Sequence[Block],
    template: str = "page.html",
    **context: Any,
) -> None:
    page = _environment().get_template(template).render(title=title, blocks=blocks, **context)
    files.export(Path(path), page, _MARK)
