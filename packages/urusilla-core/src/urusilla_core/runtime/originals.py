"""What a recording says of a call that a policy changed: its originals, and no credential."""

from collections import defaultdict, deque
from collections.abc import Sequence

from msgspec.structs import replace

from urusilla_core.chat import Body, Request, openai, shapes
from urusilla_core.chat.caching import MARK, marks_on, without_mark
from urusilla_core.chat.types import tool_name
from urusilla_core.chat.wire import as_text, edits
from urusilla_core.runtime.calls import LoggedCall, as_name
from urusilla_core.runtime.masking import masked_request
from urusilla_core.runtime.rollout import Rewrite


def safe_to_record(
    call: LoggedCall, at_the_wire: Sequence[Rewrite], above: Sequence[Rewrite]
) -> tuple[Request, Body]:
    """The request, masked, and the fields that say what it was. Rewrites come the latest first."""
    sent, rewrites = call.request, list(at_the_wire)
    original = at_the_wire[-1].original if at_the_wire else sent
    for rewrite in above:
        if (undone := _undone(original, rewrite)) != original:
            original = undone
            rewrites.append(rewrite)
    if not rewrites:
        return masked_request(sent), {"rewritten": []}
    safe = masked_request(original)
    if safe.messages != original.messages:
        # A format may put a credential out of a mask's reach, so the masked text is rewritten.
        again = safe
        for rewrite in reversed(rewrites):
            again = rewrite.policy.rewrite(again, agent=call.agent)
        sent, original = replace(sent, messages=again.messages), safe
    sent = masked_request(sent, known_to_be_safe=original.messages)
    needs_study = any(each.policy.needs_study(call.agent) for each in rewrites)
    return sent, _differences(safe, sent, rewrites[-1].policy.name) | {"needs_study": needs_study}


def _undone(request: Request, rewrite: Rewrite) -> Request:
    """A rewrite in a framework's own types is found by its texts, which may be joined."""
    found = edits(rewrite.original.messages, rewrite.sent.messages)
    if not found or found.before or found.after:
        is_as_sent = _texts(request) == _texts(rewrite.sent)
        messages = rewrite.original.messages if is_as_sent else request.messages
    else:
        changes: dict[str, deque[str]] = defaultdict(deque)  # old results all become one note
        for old, new in found.pairs:
            for was, now in zip(old.texts, new.texts, strict=False):
                if now.strip() and now != was:
                    changes[now.strip()].append(was.strip())

        def restored(text: str) -> str:
            for piece in [text.strip()] if text.strip() in changes else list(changes):
                if piece in text:
                    text = text.replace(piece, changes[piece][0])
                    changes[piece].rotate(-1)
            return text

        messages = tuple(message.with_texts(restored) for message in request.messages)
    has_other_tools = rewrite.original.tools != rewrite.sent.tools
    is_ours = has_other_tools and rewrite.sent.tool_names == request.tool_names
    return replace(
        request, messages=messages, tools=rewrite.original.tools if is_ours else request.tools
    )


def _texts(request: Request) -> list[str]:
    return [message.text.strip() for message in request.messages]


def _differences(original: Request, sent: Request, name: str) -> Body:
    fields: Body = {"rewritten": []}
    found = edits(original.messages, sent.messages)
    if not found or found.before:
        fields["original_messages"] = list(map(openai.write_message, original.messages))
    else:
        pairs = [(at, (old, new)) for at, (old, new) in enumerate(found.pairs) if old != new]
        fields["rewritten"] = [
            (at, name, old.text) for at, (old, new) in pairs if old.text != new.text
        ]
        if marked := [at for at, (old, new) in pairs if marks_on(new) and not marks_on(old)]:
            fields["marked_messages"] = marked
        if found.after:
            fields["added_messages"] = len(found.after)
    if original.tools != sent.tools:
        if _unmarked(sent.tools) == original.tools:
            fields["marked_tools"] = True
        else:
            fields["original_tools"] = original.tools
    return fields | ({"original_model": original.model} if original.model != sent.model else {})


def _unmarked(tools: tuple[Body, ...]) -> tuple[Body, ...]:
    return tuple(map(without_mark, tools))


def read_original(call: LoggedCall, fields: Body) -> None:
    """Gives a recorded call the original that `safe_to_record` described."""
    request, call.needs_study = call.request, fields.get("needs_study")
    messages = list(request.messages[: len(request.messages) - fields.get("added_messages", 0)])
    for index in fields.get("marked_messages", ()):
        parts = list(map(without_mark, messages[index].parts))
        messages[index] = replace(messages[index], content=parts)
    for index, name, text in fields.get("rewritten", ()):
        call.rewritten[range(len(messages)).index(index)] = as_name(name) or ""
        marks = marks_on(messages[index])
        extra = messages[index].extra | ({MARK: marks[-1]} if marks else {})
        messages[index] = replace(messages[index], content=as_text(text), extra=extra)
    if "original_messages" in fields:
        messages = shapes.read_messages(fields["original_messages"])
    tools = _unmarked(request.tools) if fields.get("marked_tools") else request.tools
    if "original_tools" in fields:
        tools = shapes.read_tools(fields["original_tools"])
    model = fields.get("original_model", request.model)
    if (
        original := replace(request, messages=tuple(messages), tools=tools, model=model)
    ) != request:
        call.original = original
        was, now = (sorted(_unmarked(each.tools), key=tool_name) for each in (original, request))
        if [n for n in original.tool_names if n in request.tool_names] != request.tool_names:
            call.needs_study = True  # whatever the release that recorded it held of their order
        call.has_other_text = was != now or _texts(original) != _texts(request)
