"""The one seam through which a protocol with steps of its own joins a study."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.running.scripts.replay import RunState, replay
from urusilla_core.study import freeze, inputs
from urusilla_core.study.inputs import Inputs
from urusilla_core.study.plan import Plan
from urusilla_core.study.receipt import Receipt
from urusilla_core.study.settings.study_file import load_settings
from urusilla_core.study.settings.tables import Settings


class Extension:
    """Each step as a plain study takes it."""

    def settings(self, folder: Path) -> Settings:
        return load_settings(folder)

    def load(self, folder: Path) -> Inputs:
        return inputs.load(folder, self.settings(folder))

    def freeze(self, loaded: Inputs) -> freeze.Frozen:
        return freeze.freeze(loaded)

    def replay(self, plan: Plan, journal: JournalIndex) -> RunState:
        return replay(plan, journal)

    def warnings(self, plan: Plan) -> Iterator[str]:
        """For preflight to print."""
        return iter(())

    def write_preregistration(self, folder: Path, plan: Plan, receipt: Receipt) -> None:
        """Called whenever preflight writes a plan."""

    def preflight_keys(self, plan: Plan, settings: Settings) -> dict[str, Any]:
        """Its own part of preflight's summary."""
        return {}
