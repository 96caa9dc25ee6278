"""Waits for a run from ordinary code, whether or not this thread already has an event loop."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C cancels `work`, lets it wind down, and is then raised again."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    finished = threading.Event()

    def drive() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([task]))
        finally:
            finished.set()

    threading.Thread(target=drive, name="urusilla-run", daemon=True).start()
    is_interrupted = False
    while not finished.is_set():
        try:
            if is_interrupted:  # passed on here, where a second Ctrl-C is caught too
                is_interrupted = False
                with contextlib.suppress(RuntimeError):  # the loop may just have closed
                    loop.call_soon_threadsafe(task.cancel)
            finished.wait(0.2)
        except KeyboardInterrupt:
            is_interrupted = True
    if task.cancelled():
        raise KeyboardInterrupt
    return task.result()
