"""A policy: settings that build one pure function from a request to a request."""

from collections.abc import Sequence
from functools import cached_property

from urusilla_core.chat import Request
from urusilla_core.errors import InputError
from urusilla_core.files import Closed
from urusilla_core.formats.registry import AS_IS
from urusilla_core.policy.formatting import Formatting
from urusilla_core.policy.transform import Notes, Transform


class Policy(Closed, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """What to change in a request. With no setting, it changes nothing."""

    format: str = AS_IS
    drop: Sequence[str] = ()
    teaching: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.drop, str):
            raise InputError(f"`drop` is a list of field names. Write it as [{self.drop!r}].")
        self._transforms  # noqa: B018 - a fault in the settings is named now, not at the first call

    @cached_property
    def _transforms(self) -> list[Transform]:
        return [Formatting(self.format, tuple(self.drop), self.teaching)]

    def rewrite(self, request: Request, notes: Notes | None = None) -> Request:
        notes = notes or Notes()
        for transform in self._transforms:
            request = transform(request, notes)
        return request
