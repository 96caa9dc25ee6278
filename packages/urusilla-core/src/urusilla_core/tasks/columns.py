"""The [columns] table: where a task file keeps each field."""

from typing import Annotated, Literal

from msgspec import Meta

from urusilla_core.files import Closed

Text = Annotated[str, Meta(min_length=1)]


class Columns(Closed, frozen=True):
    """A field that is left out takes the column of its own name, and an empty one takes none."""

    id: str | None = None
    instruction: Text | None = None
    facts: str | tuple[Text, ...] | None = None
    expected: Text | None = None
    raw: str | None = None
    answer_schema: str | None = None
    forbidden: str | None = None
    arms: str | dict[str, Text] | None = None
    turns: str | None = None
    expected_pattern: Text | None = None
    numbers: Literal["1,234.5", "1.234,5", "text"] | None = None
    encoding: Text | None = None
