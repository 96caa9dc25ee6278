"""Where the Interop Lab joins a study. No layer under this one imports the Lab."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urusilla_core.analysis.staging import Analysed, build_result
from urusilla_core.base import files
from urusilla_core.lab import chain_replay, challenge, hops
from urusilla_core.lab.preregistration import PREREGISTRATION_FILE, preregistration
from urusilla_core.lab.readiness import lacking
from urusilla_core.running.extension import Extension
from urusilla_core.running.journal.folder import Run
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.running.scripts.replay import RunState
from urusilla_core.study import inputs
from urusilla_core.study.freeze import Frozen
from urusilla_core.study.inputs import Inputs
from urusilla_core.study.plan import Plan
from urusilla_core.study.receipt import Receipt
from urusilla_core.study.settings.study_file import load_settings
from urusilla_core.study.settings.tables import Settings


class _Lab(Extension):
    def settings(self, folder: Path) -> Settings:
        return load_settings(folder, hops.check_settings)

    def load(self, folder: Path) -> Inputs:
        return inputs.load(folder, self.settings(folder), challenge.challenge_task)

    def freeze(self, loaded: Inputs) -> Frozen:
        frozen, lab = super().freeze(loaded), loaded.settings.lab
        return frozen._replace(plan=hops.preregistered(frozen.plan, loaded, lab)) if lab else frozen

    def replay(self, plan: Plan, journal: JournalIndex) -> RunState:
        if plan.lab and plan.hops:
            return chain_replay.replay_chain(plan, plan.lab, journal)
        return super().replay(plan, journal)

    def warnings(self, plan: Plan) -> Iterator[str]:
        if not plan.lab or not plan.hops:
            return
        threshold = plan.lab.utility_threshold
        if hop := next((each for each in plan.hops if each.utility < threshold), None):
            yield (
                f"Hop {hop.id!r} cannot adopt: its predicted saving of {hop.utility}% is below "
                f"`utility_threshold` = {threshold}. The chain will end there."
            )
        if not plan.lab.allow_adoption:
            yield "`allow_adoption` is false, so every receiver declines or falls back."
        elif len(plan.hops) > 1 and not plan.lab.allow_retransmission:
            yield "`allow_retransmission` is false, so only the first hop can run."

    def write_preregistration(self, folder: Path, plan: Plan, receipt: Receipt) -> None:
        if plan.lab and plan.operator:
            text = preregistration(plan, plan.lab, plan.operator, receipt)
            files.write(folder / PREREGISTRATION_FILE, text)

    def preflight_keys(self, plan: Plan, settings: Settings) -> dict[str, Any]:
        return {
            "lab_record_needs": lacking(plan, plan.operator or settings.operator),
            "hops": [hop.id for hop in plan.hops],
            "predicted_saving_percent": {hop.id: hop.utility for hop in plan.hops},
            "preregistration": PREREGISTRATION_FILE if plan.lab else None,
        }


LAB = _Lab()


def analyse(run: Run) -> Analysed:
    """A run's result, with the stages of its chain if it has one."""
    state = LAB.replay(run.plan, run.journal)
    result = build_result(run, state)
    if run.plan.hops and not result.sealed:
        result = chain_replay.with_hops(result, run, state)
    return Analysed(run, state, result)
