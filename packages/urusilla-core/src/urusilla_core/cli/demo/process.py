"""Downloads the demo model, and starts and stops its server."""

import contextlib
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from urusilla_core.base.errors import InputError

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FILES = ["*config.json", "tokenizer.json", "model*.safetensors"]

_OPTIONAL = ["special_tokens_map.json", "chat_template.jinja", "*.safetensors.index.json"]


def _weights(say: Callable[[str], None], model: str) -> str:
    if not all(map(importlib.util.find_spec, ("mistralrs", "huggingface_hub"))):
        raise InputError('The demo needs its extra. In a clone, run: pip install ".[demo]"')
    from huggingface_hub import snapshot_download

    size = ": 724 MB, under Apache-2.0" if model == MODEL else ""
    say(f"Model: {model}. It is downloaded once from huggingface.co{size}.")
    with contextlib.suppress(Exception):
        cached = str(snapshot_download(model, allow_patterns=_FILES, local_files_only=True))
        if all(any(Path(cached).glob(pattern)) for pattern in _FILES):
            return cached
    try:
        return str(snapshot_download(model, allow_patterns=[*_FILES, *_OPTIONAL]))
    except Exception as error:
        raise InputError(
            f"Cannot download {model}: {error}. Check the name and the network."
        ) from None


@contextlib.contextmanager
def serving(say: Callable[[str], None], model: str, port: int = 0) -> Iterator[str]:
    """Yields the base URL of the model, which is stopped on every path."""
    command = [
        sys.executable,
        "-m",
        f"{__package__}.server",
        _weights(say, model),
        model,
        str(port),
    ]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as log,
        # Its own session, so that Ctrl-C leaves it up for the calls in flight.
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True
        ) as server,
    ):
        try:
            if not (server.stdout and (ready := server.stdout.readline().strip())):
                log.seek(0)
                lines = log.read().decode(errors="replace").splitlines()
                cause = [line for line in lines if line[:1].strip()][-1:]
                raise InputError(f"The demo model did not start: {''.join(cause) or 'no output'}")
            yield f"http://127.0.0.1:{int(ready)}/v1"
        finally:
            server.kill()
