"""Synthetic journals: an adapter that asks the provider's script, with no framework or socket.

It is for tests of what the core decides. What a framework does is tested with the real one.
"""

import asyncio
from functools import partial
from types import SimpleNamespace

import httpx

from urusilla_core.adapters import Message, Request, write_request


class SyntheticAdapter:
    distributions = ()
    provider = None  # set by the `synthetic` fixture

    def build_client(self, settings):
        return _Connection(settings, self.provider)

    def connect(self, client):
        return client

    async def close(self, client):
        await client.sdk._client.aclose()


async def _respond(provider, sent):
    request = provider.receive(sent.url.path, sent.headers, sent.content)
    reply, body = provider.reply_to(request)
    if reply.delay:  # so a reply without one can never time out, however busy the machine is
        await asyncio.sleep(reply.delay)
    return httpx.Response(reply.status, headers=reply.headers, json=body)


class _Connection:
    def __init__(self, settings, provider):
        transport = httpx.MockTransport(partial(_respond, provider))
        self.sdk = SimpleNamespace(_client=httpx.AsyncClient(transport=transport))
        self._url = httpx.URL(f"{settings.base_url}/chat/completions")
        self._fields = {"model": settings.model, **settings.parameters}

    def open_agent(self, system, history, response_format):
        opening = [Message("system", system)] if system else []
        return _Agent(self, [*opening, *(Message(*each) for each in history)], response_format)

    async def send_request(self, request):
        body = write_request(request) | self._fields
        response = await self.sdk._client.send(httpx.Request("POST", self._url, json=body))
        return response.json()["choices"][0]["message"]["content"]


class _Agent:
    def __init__(self, connection, messages, response_format):
        self._connection, self._messages, self._format = connection, messages, response_format

    async def send(self, text):
        self._messages.append(Message("user", text))
        request = Request(tuple(self._messages), response_format=self._format)
        reply = await self._connection.send_request(request)
        self._messages.append(Message("assistant", reply))
        return reply
