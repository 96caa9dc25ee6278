"""Our own words to the model. Each is frozen into the plan, so a stored run keeps its own."""

from urusilla_core import canonical
from urusilla_core.formats.base import ReplyShape
from urusilla_core.grading.example import example

SYSTEM = "Answer each message from the facts given so far. You have no tools; take no action."
REPAIR = "That reply broke the contract: {violation}. Reply again as the contract says."
SENDER_SYSTEM = (
    "You pass facts on to another agent, which sees only your reply. "
    "You have no tools; take no action."
)
MAX_VIOLATION_BYTES = 800

_CONTRACTS = {
    "schema": "Reply with only a JSON object that fits this schema: {schema}",
    "example": "Reply with only JSON like {example}",
}


def contract_line(schema: str, shape: ReplyShape = "json", style: str = "schema") -> str:
    """The contract for one shape of reply. `style` is the study's `contract` setting."""
    if shape == "bare":
        return ""
    if shape == "lines":
        return (
            "Reply with only one `name: value` line a field, lists separated by commas, "
            f"to fit this schema: {schema}"
        )
    if shape == "resolve":
        escape = ' (write the key "kind" as "kind_")' if '"kind"' in schema else ""
        return (
            "Reply with only an Urusilla RESOLVE message, as JSON, whose "
            f"body.result{escape} fits this schema: {schema}"
        )
    pieces = _CONTRACTS.get(style, style).split("{example}")
    filled = [piece.replace("{schema}", schema) for piece in pieces]
    return example(canonical.parse(schema)).join(filled) if len(filled) > 1 else filled[0]
