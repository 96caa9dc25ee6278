"""The values of this process's own secret variables, which are masked wherever they stand."""

import json
import os
import re
import time
from functools import lru_cache
from urllib.parse import quote

from urusilla_core.base.masking.secret_names import is_secret

_URL_PASSWORD = re.compile(r"://[^\s/:]*:([^\s/]+)@")
# A password such as "postgres" or "12345678" is ordinary text too, which must stay.
_COULD_BE_ORDINARY = re.compile(r"[A-Za-z][a-z_ -]{0,14}|[A-Z_]{1,15}|[0-9.-]{1,15}|.{0,7}|[/~].*")


def values() -> tuple[str, ...]:
    """The longest first. Reading the environment is slow, so that is done once a second."""
    return read(len(os.environ), int(time.monotonic()))


@lru_cache(maxsize=1)
def read(variables: int, second: int) -> tuple[str, ...]:
    """The arguments are only what the result is remembered by."""
    found: set[str] = set()
    for name, value in os.environ.copy().items():
        for secret in [value] if is_secret(name, value) else _URL_PASSWORD.findall(value):
            if not _COULD_BE_ORDINARY.fullmatch(secret):
                found |= {secret, json.dumps(secret)[1:-1], quote(secret, "", errors="replace")}
    return tuple(sorted(found, key=lambda each: (-len(each), each)))
