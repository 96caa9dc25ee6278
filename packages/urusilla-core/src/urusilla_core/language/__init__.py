"""Urusilla 0.1: typed messages and their canonical wire form."""

from urusilla_core.language.grammar import normalize
from urusilla_core.language.wire import decode, encode

__all__ = ["decode", "encode", "normalize"]
