"""Every refusal the product makes. A message names the cause and the next step."""

from collections.abc import Sequence


class UrusillaError(Exception):
    """The base of every error that we raise on purpose."""

    exit_status = 2


class InputError(UrusillaError):
    """A file, setting or argument cannot be used."""


class ValidationError(UrusillaError):
    """A message or record breaks the rules of its format."""

    def __init__(
        self, summary: str, problems: Sequence[str] = (), *, code: str = "malformed"
    ) -> None:
        super().__init__("\n  ".join([summary, *problems]))
        self.problems = list(problems)
        self.code = code


class DecodeError(UrusillaError):
    """Bytes are not a canonical Urusilla frame."""


class VerificationError(UrusillaError):
    """A run folder does not agree with itself."""


class ClientRefused(UrusillaError):
    """A model client would not send what the plan froze."""


class GateClosed(UrusillaError):
    """The receipt or its approval is missing or stale. Nothing was sent."""

    exit_status = 3


class RunStopped(UrusillaError):
    """The run ended early. Running it again goes on from the journal."""

    exit_status = 4
