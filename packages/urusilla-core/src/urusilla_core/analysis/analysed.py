"""A run with all that follows from it, which is what reports and records are made from."""

from dataclasses import dataclass
from typing import Any

from urusilla_core import files
from urusilla_core.analysis.result import RESULT_FORMAT, Result
from urusilla_core.compat import documents
from urusilla_core.running.journal.folder import RESULT_FILE, Run
from urusilla_core.running.scripts.replay import RunState


@dataclass(frozen=True, repr=False)  # asyncio reprs a task's result, and this one is huge
class Analysed:
    run: Run
    state: RunState
    result: Result

    def write_result(self) -> None:
        is_current = self.result.format == RESULT_FORMAT  # and so needs no copy as plain data
        files.write_json(
            self.run.folder / RESULT_FILE, self.result if is_current else self.document()
        )

    def document(self) -> dict[str, Any]:
        """The result as plain JSON data, in the format of its run."""
        document = files.as_document(self.result)
        is_first = self.result.format == documents.RESULT_FORMAT
        return documents.lower_result(document) if is_first else document
