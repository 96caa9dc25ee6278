"""Sends a body of any dialect through its provider's own SDK, as an app with no framework would."""

import asyncio
import json
from pathlib import Path

import anthropic
import openai

from support import bodies
from support.clients import KEY

BODIES = {"chat": bodies.chat, "anthropic": bodies.anthropic, "responses": bodies.responses}
_ARGUMENTS = ("model", "messages", "input", "max_tokens", "stream")


def client(dialect, origin, is_async=False, **options):
    options = {"api_key": KEY, "max_retries": 0} | options
    if dialect == "anthropic":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
            base_url=origin, **options
        )
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{origin}/v1", **options)


def create(sdk, body):
    """What the SDK returns: a reply, a stream or a coroutine."""
    if "input" in body:
        endpoint = sdk.responses
    else:
        endpoint = sdk.chat.completions if hasattr(sdk, "chat") else sdk.messages
    named = {name: body[name] for name in _ARGUMENTS if name in body}
    return endpoint.create(**named, extra_body={k: v for k, v in body.items() if k not in named})


def send(dialect, origin, body, is_async=False, stream=False):
    """Reads the whole reply."""
    if stream:
        usage = {"stream_options": {"include_usage": True}} if dialect == "chat" else {}
        body = body | {"stream": True} | usage

    async def ask():
        async with client(dialect, origin, is_async=True) as sdk:
            reply = await create(sdk, body)
            return [each async for each in reply] if stream else reply

    if is_async:
        return asyncio.run(ask())
    with client(dialect, origin) as sdk:
        return list(create(sdk, body)) if stream else create(sdk, body)


def lines(path="log.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
