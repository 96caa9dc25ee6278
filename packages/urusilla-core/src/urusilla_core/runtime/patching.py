"""Wraps other packages' methods for as long as some block needs that. It imports none of them."""

import contextlib
import importlib.util
import inspect
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

ADAPTERS = "urusilla_lab.adapters"  # the group of their entry points

_logger = logging.getLogger("urusilla_core")


class _Patches:
    """By a module's name, what wraps its methods: at once, or as soon as the app imports it."""

    def __init__(self) -> None:
        self._wrappers: dict[str, Callable[[Any], None]] = {}
        self._undoing = contextlib.ExitStack()
        self._wrapped: set[str] = set()
        self._holders = 0
        self._finding: set[str] = set()
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def register(self, module: str, wrap: Callable[[Any], None]) -> None:
        self._wrappers[module] = wrap

    def wrap(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        original = vars(owner)[name]
        setattr(owner, name, wrapper := wraps(original)(wrap(original)))

        def undo() -> None:
            if vars(owner)[name] is wrapper:  # or else another's lies on top, and ours stays idle
                setattr(owner, name, original)

        self._undoing.callback(undo)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        _load_adapters()
        with self._lock:
            self._holders += 1
            if self not in sys.meta_path:  # for good, since another thread may be reading the list
                sys.meta_path.insert(0, self)
            for name in tuple(self._wrappers):
                self._apply(sys.modules.get(name))
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._wrapped.clear()
                    self._undoing.close()

    def _apply(self, module: ModuleType | None) -> None:
        name = getattr(module, "__name__", "")
        with self._lock:
            if self._holders and name in self._wrappers and name not in self._wrapped:
                try:
                    self._wrappers[name](module)
                    self._wrapped.add(name)
                except Exception as error:
                    _logger.warning("Calls through %s are not seen (%r).", name, error)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._holders or name not in self._wrappers or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and hasattr(loader := spec.loader, "__dict__") and loader:
            run = loader.exec_module

            def run_and_wrap(module: ModuleType) -> None:
                run(module)
                self._apply(module)

            vars(loader)["exec_module"] = run_and_wrap
        return spec


patches = _Patches()


@cache
def _load_adapters() -> None:
    """An adapter's `recorder` module registers what names its framework's agents."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ADAPTERS):
        with contextlib.suppress(Exception):
            importlib.import_module(f"{entry.module.partition('.')[0]}.recorder")


def calling(module: str, kind: str) -> Any:
    """The nearest object of this class up the stack. Frameworks do not name the agent reliably."""
    wanted: Any = getattr(sys.modules.get(module), kind, None)
    frame = wanted and inspect.currentframe()
    while frame := frame and frame.f_back:
        is_a_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_a_method and isinstance(found := frame.f_locals.get("self"), wanted):
            return found
    return None
