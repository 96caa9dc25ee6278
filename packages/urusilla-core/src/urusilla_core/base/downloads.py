"""The two files that we use and do not ship: the Lab's Capsule and the tokenizer's vocabulary."""

import os
from dataclasses import dataclass
from pathlib import Path

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError

RELEASE_TAG = "v0.1.0-experimental"
_MAX_BYTES = 8 * files.MIB


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("URUSILLA_LAB_CACHE") or platformdirs.user_cache_dir("urusilla-lab"))


@dataclass(frozen=True)
class Pinned:
    name: str
    url: str
    sha256: str

    @property
    def cached(self) -> Path:
        return cache_folder() / self.name

    def check(self, data: bytes, source: object) -> bytes:
        if (found := canonical.sha256(data)) != self.sha256:
            raise InputError(
                f"{source} is not the pinned {self.name}: its digest is {found}, not "
                f"{self.sha256}. `urusilla-lab fetch` gets the exact bytes, from {self.url}"
            )
        return data

    def read(self, path: Path) -> bytes:
        return self.check(files.read_bytes(path, _MAX_BYTES), path)

    def fetch(self, url: str | None = None) -> Path:
        """Download into the cache, unless a good copy is there."""
        import http.client
        import urllib.request

        try:
            self.read(self.cached)
        except InputError:
            url = url or self.url
            if not url.startswith(("http://", "https://")):
                raise InputError(f"The URL for {self.name} must be http or https.") from None
            try:
                with urllib.request.urlopen(url, timeout=60) as response:
                    data = response.read(_MAX_BYTES)
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise InputError(
                    f"Cannot download {url}: {error}. Try again, or copy it to {self.cached}."
                ) from None
            files.write(self.cached, self.check(data, url), is_private=False)
        return self.cached


CAPSULE = Pinned(
    "urusilla_capsule_v0_1.json",
    f"https://github.com/jaden3824/urusilla/releases/download/{RELEASE_TAG}"
    "/urusilla_capsule_v0_1.json",
    "sha256:588034f997fb4f3d35dfdbb68afd9232a78192ac1fa497d565f67e0892358a27",
)
VOCABULARY = Pinned(
    "o200k_base.tiktoken",
    "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken",
    "sha256:446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
)


def capsule_text(path: Path | None) -> str:
    if path is None and not CAPSULE.cached.exists():
        raise InputError(
            'teaching = "capsule" needs the Capsule, which is not cached. Run '
            "`urusilla-lab fetch`, or set `capsule` in study.toml to your copy."
        )
    return CAPSULE.read(path or CAPSULE.cached).decode()


def fetch(*, capsule_url: str | None = None, tokenizer_url: str | None = None) -> list[Path]:
    """Download, check and cache the Capsule and the tokenizer. The URLs name mirrors."""
    return [CAPSULE.fetch(capsule_url), VOCABULARY.fetch(tokenizer_url)]
