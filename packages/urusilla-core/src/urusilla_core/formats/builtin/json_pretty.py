"""JSON indented by two."""

import json
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.formats.base import Format


class PrettyJson(Format):
    def render(self, value: Any) -> str:
        return json.dumps(value, indent=2, ensure_ascii=False)

    def read(self, text: str) -> Any:
        return canonical.parse(text)
