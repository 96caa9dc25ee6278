"""One model call, whoever logged or sent it, and one module for each shape that it travels in."""

from urusilla_core.chat.types import Body, Message, Request, Response, ToolCall, Usage

__all__ = ["Body", "Message", "Request", "Response", "ToolCall", "Usage"]
