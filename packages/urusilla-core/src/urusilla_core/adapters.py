"""What an adapter is written against. See docs/adapters.md."""

from urusilla_core.chat import Message, Request, ToolCall
from urusilla_core.chat.openai import write_request
from urusilla_core.running.adapter import Adapter, Agent, ClientSettings, Connection

__all__ = [
    "Adapter",
    "Agent",
    "ClientSettings",
    "Connection",
    "Message",
    "Request",
    "ToolCall",
    "write_request",
]
