"""What a recording says of a call that a policy changed: its originals, and no credential."""

from collections import defaultdict, deque
from itertools import zip_longest

from msgspec.structs import replace

from urusilla_core.base import redaction
from urusilla_core.chat import Body, Message, Request, openai
from urusilla_core.runtime.masking import masked, masked_request
from urusilla_core.runtime.rollout import Rewrites


def safe_to_record(sent: Request, rewrites: Rewrites) -> tuple[Request, Body]:
    """The request without the credentials that a format has put out of a mask's reach.

    Also the fields of a recording that say, masked, what the request was before.
    """
    originals, safe_lines = dict[int, tuple[str, str]](), dict[str, str]()
    before: Body = {}
    for policy, unmasked, rewritten in rewrites:
        original = masked_request(unmasked)
        if original.messages != unmasked.messages:
            safe_lines |= _safe_lines(rewritten, policy.rewrite(original))
        if len(rewritten.messages) == len(unmasked.messages):
            _find_again(_changes(unmasked, rewritten, original), policy.name, sent, originals)
        elif _texts(rewritten) == _texts(sent):
            before["original_messages"] = list(map(openai.write_message, original.messages))
        if unmasked.tools != rewritten.tools and rewritten.tool_names == sent.tool_names:
            before["original_tools"] = _as_first_sent(original.tools, rewritten.tools, sent)

    def made_safe(text: str) -> str:
        return "\n".join(safe_lines.get(line.strip(), line) for line in text.split("\n"))

    if safe_lines:
        sent = replace(sent, messages=tuple(each.with_texts(made_safe) for each in sent.messages))
    listed = [(i, name, masked(made_safe(text))) for i, (name, text) in sorted(originals.items())]
    return sent, {"rewritten": listed, **before}


def _safe_lines(rewritten: Request, safe: Request) -> dict[str, str]:
    """For each line that holds a credential, what it would be had that been masked first.

    It goes by lines, since a client may split, join or trim the messages that it is given.
    """
    theirs = [_lines(message) for message in safe.messages]
    harmless = {line.strip() for lines in theirs for line in lines}
    found = {}
    for lines, twins in zip_longest(map(_lines, rewritten.messages), theirs, fillvalue=()):
        for index, line in enumerate(map(str.strip, lines)):
            if line and line not in harmless:
                found[line] = twins[index] if len(twins) == len(lines) else redaction.MASK
    return found


def _lines(message: Message) -> list[str]:
    return [line for text in message.texts for line in text.split("\n")]


def _texts(request: Request) -> list[str]:
    return [message.text.strip() for message in request.messages]


def _as_first_sent(
    original: tuple[Body, ...], rewritten: tuple[Body, ...], sent: Request
) -> list[Body]:
    """A client adds fields such as `strict` to every definition, under a policy or not."""
    added = (
        sent.tools[0].get("function", {}).keys() - rewritten[0].get("function", {}).keys()
        if rewritten
        else ()
    )
    own = {name: sent.tools[0]["function"][name] for name in added}
    return [tool | {"function": tool["function"] | own} if own else tool for tool in original]


def _changes(*versions: Request) -> dict[str, deque[str]]:
    """The masked originals of each text that was sent. Old results all become the same note."""
    changes: dict[str, deque[str]] = defaultdict(deque)
    for unmasked, sent, original in zip(*map(_texts, versions), strict=True):
        if sent and sent != unmasked:
            changes[sent].append(original)
    return changes


def _find_again(
    changes: dict[str, deque[str]], name: str, sent: Request, originals: dict[int, tuple[str, str]]
) -> None:
    """Notes each changed message in `originals`."""
    texts = [originals[i][1] if i in originals else m.text for i, m in enumerate(sent.messages)]
    # A framework may put a message inside another, as a selector's prompt does.
    unseen = changes.keys() - {text.strip() for text in texts}
    for index, text in enumerate(texts):
        for piece in (
            [text.strip()] if text.strip() in changes else [t for t in unseen if t in text]
        ):
            text = text.replace(piece, changes[piece][0])
            changes[piece].rotate(-1)
            originals[index] = name, text
