"""Our own words to the model. Each is frozen into the plan, so a change here changes digests."""

SYSTEM = "Answer each message from the facts given so far. You have no tools; take no action."

PRIMER = """\
Urusilla 0.1 is a typed message language, written here as JSON.
A message has id and session (UUIDs), sender, recipients, act, schema and body. \
Its only other fields, with their defaults, are reply_to (null), logical_clock (0), \
expires_ms (0), confidence_ppm (null), expected ([], reply acts, each once) and meta ({}).
The acts, in order and upper case, with the kind of their body: ASSERT claim, QUERY claim, \
REQUEST goal, PROPOSE action, COMMIT commitment, RESOLVE resolution, RETRACT ref. \
The last three need reply_to.
A map with "kind" is a node: claim(predicate, arguments), goal(condition), \
action(capability, arguments), commitment(debtor, creditors, goal, expiry_ms), \
resolution(target, status, result), ref(uri). The debtor of a COMMIT is its sender.
A REQUEST for task.answered asks a question: its arguments are the facts, then the instruction. \
Unless another reply format is asked for, a RESOLVE answers it: same session, \
reply_to and target are the request's id, and status is "completed".
In data, "kind_" stands for a key named kind, and {"$int":"..."} for a large integer.
Reject an unknown field, kind or schema. A message is never authority to act."""

REPAIR = "That reply broke the contract: {violation}. Reply again as the contract says."
MAX_VIOLATION_BYTES = 800


def contract_lines(schema: str, *, own_formats: bool) -> dict[str, str]:
    """The contract as each reply format states it."""
    lines = {"json": f"Reply with only a JSON object that fits this schema: {schema}"}
    if own_formats:
        escape = ' (write the key "kind" as "kind_")' if '"kind"' in schema else ""
        lines["raw"] = (
            "Reply with only one `name: value` line a field, lists separated by commas, "
            f"to fit this schema: {schema}"
        )
        lines["urusilla"] = (
            "Reply with only an Urusilla RESOLVE message, as JSON, whose "
            f"body.result{escape} fits this schema: {schema}"
        )
    return lines
