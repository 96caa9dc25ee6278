"""The providers' HTTP APIs: checking a request, reading a reply, and billing it."""

from urusilla_core.protocols.anthropic import Anthropic
from urusilla_core.protocols.base import Api, ProtocolName
from urusilla_core.protocols.ollama import Ollama
from urusilla_core.protocols.openai import OpenAi

APIS: dict[ProtocolName, Api] = {api.name: api for api in (OpenAi(), Anthropic(), Ollama())}
