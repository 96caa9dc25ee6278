"""Renders the messages that a task brings with it, such as a logged call's."""

from collections import Counter

from urusilla_core.study.messages import Message, Part
from urusilla_core.study.plan import Rendering
from urusilla_core.tasks.chats import Chat
from urusilla_core.traffic.rewriting import Rewriter, Rewritten


class Histories:
    def __init__(self, renderings: dict[str, Rendering], *, is_traffic: bool) -> None:
        self._rewriters = {
            name: Rewriter(each.format, each.drop, each.teaching) if is_traffic else None
            for name, each in renderings.items()
        }
        self.left_unchanged: Counter[str] = Counter()

    def render(self, chat: Chat) -> dict[str, tuple[Message, ...]]:
        if any("media" in message for message in chat):
            raise ValueError("a message holds an image or a file, and a study sends only text")
        pairs = [(message["role"], message["content"]) for message in chat]
        # AutoGen names every speaker or none, so the frameworks can send the same only then.
        default_name = {"name": "user"} if any("name" in message for message in chat) else {}
        fields = [
            (default_name if message["role"] == "user" else {})
            | {key: value for key, value in message.items() if key not in ("role", "content")}
            for message in chat
        ]
        rendered = {}
        for name, rewriter in self._rewriters.items():
            results = (
                rewriter.rewrite(pairs) if rewriter else [Rewritten(text) for _, text in pairs]
            )
            self.left_unchanged[name] += sum(result.left_unchanged for result in results)
            rendered[name] = tuple(
                Message(role, _parts(role, result), extra or None)
                for (role, _), result, extra in zip(pairs, results, fields, strict=True)
            )
        return rendered


def _parts(role: str, result: Rewritten) -> tuple[Part, ...]:
    text = Part("system" if role == "system" else "message", result.text)
    return (Part("teaching", result.teaching), text) if result.teaching else (text,)
