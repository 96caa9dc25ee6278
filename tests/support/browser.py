"""One Chromium for all of a process's tests."""

import asyncio
import contextlib

# Texts that are shown as they were sent, and runs as long as a path or a digest, may break.
BROKEN_WORDS = r"""() => {
  const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode, parent = text.parentElement;
    if (parent.closest("pre, .long") || !parent.checkVisibility()) continue;
    for (const word of text.data.matchAll(/\w+/g)) {
      const before = text.data.slice(0, word.index).match(/\S{0,35}$/)[0];
      if ((before + text.data.slice(word.index).match(/^\S+/)[0]).length > 34) continue;
      const range = document.createRange();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((each) => Math.round(each.top)));
      if (lines.size > 1) found.push(word[0]);
    }
  }
  return found;
}"""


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
