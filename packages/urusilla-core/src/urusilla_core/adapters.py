"""What an adapter is written against. See docs/adapters.md."""

from urusilla_core.running.adapter import Adapter, Agent, ClientSettings, Connection

__all__ = ["Adapter", "Agent", "ClientSettings", "Connection"]
