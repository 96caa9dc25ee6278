"""The parts of CAMEL that we use, imported without its effect on the host's logging."""

import logging

# On import CAMEL logs the host program to stdout, unless the root logger has a handler.
_placeholder = logging.NullHandler()
logging.root.addHandler(_placeholder)
try:
    from camel.agents import ChatAgent
    from camel.messages import BaseMessage
    from camel.models import AnthropicModel, BaseModelBackend, OpenAICompatibleModel
    from camel.types import OpenAIBackendRole
    from camel.utils import BaseTokenCounter
finally:
    logging.root.removeHandler(_placeholder)

__all__ = [
    "AnthropicModel",
    "BaseMessage",
    "BaseModelBackend",
    "BaseTokenCounter",
    "ChatAgent",
    "OpenAIBackendRole",
    "OpenAICompatibleModel",
]
