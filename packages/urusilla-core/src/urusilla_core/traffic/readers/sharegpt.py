"""ShareGPT's conversations, with the function calls and observations that LLaMA-Factory adds."""

from urusilla_core.chat import Body, shapes
from urusilla_core.traffic.readers.base import Found, Record
from urusilla_core.traffic.readers.transcripts import Transcripts

_ROLES = {"gpt": "assistant", "observation": "tool", "function": "tool"}


class ShareGpt(Transcripts):
    name = "ShareGPT conversations"

    def claims(self, record: Record) -> bool:
        return isinstance(record.get("conversations"), list)

    def read(self, record: Record) -> Found:
        messages = [_message(turn, number) for number, turn in enumerate(record["conversations"])]
        yield from super().read(record | {"messages": messages})


def _message(turn: Body, number: int) -> Body:
    speaker, said = turn.get("from") or turn["role"], turn.get("value", turn.get("content"))
    if speaker != "function_call":
        role = _ROLES.get(speaker, speaker)
        answers = {"tool_call_id": f"call_{number - 1}_0"} if role == "tool" else {}
        return {"role": role, "content": said, **answers}
    calls = shapes.loaded(said)
    numbered = enumerate(calls if isinstance(calls, list) else [calls])
    with_ids = [{"id": f"call_{number}_{index}", **call} for index, call in numbered]
    return {"role": "assistant", "content": None, "tool_calls": with_ids}
