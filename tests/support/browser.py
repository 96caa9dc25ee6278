"""One Chromium for all of a process's tests."""

import asyncio
import contextlib


class Browser:
    """Playwright leaves its event loop marked as running, which would break every `asyncio.run`.

    So the mark is there only while a page is open.
    """

    def __init__(self, program):
        from playwright.sync_api import sync_playwright

        self._playwright = sync_playwright().start()
        self._loop = asyncio.get_running_loop()
        with self._in_its_loop():
            self._chromium = self._playwright.chromium.launch(executable_path=program)

    @contextlib.contextmanager
    def _in_its_loop(self):
        asyncio._set_running_loop(self._loop)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)

    @contextlib.contextmanager
    def offline_page(self):
        with self._in_its_loop(), self._chromium.new_context(offline=True) as context:
            yield context.new_page()

    def close(self):
        with self._in_its_loop():
            self._chromium.close()
            self._playwright.stop()
