"""Files to plan, and plan and journal to result. The one place that calls on the Lab's steps."""

from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from urusilla_core import canonical, files
from urusilla_core.analysis.analysed import Analysed
from urusilla_core.analysis.staging import build_result
from urusilla_core.conversation import replay as plain
from urusilla_core.journal.folder import Run
from urusilla_core.journal.index import JournalIndex
from urusilla_core.lab import chain_replay, challenge, funnel, hops
from urusilla_core.settings.study_file import STUDY_FILE, load_settings
from urusilla_core.study import freeze as freezing
from urusilla_core.study import inputs as study_inputs
from urusilla_core.study.inputs import Inputs
from urusilla_core.study.plan import CURRENT_RULES, Plan, Rules


def load(folder: Path) -> Inputs:
    return study_inputs.load(folder, challenge.challenge_task)


def freeze(inputs: Inputs, rules: Rules = CURRENT_RULES) -> freezing.Frozen:
    frozen, lab = freezing.freeze(inputs, rules), inputs.settings.lab
    return frozen._replace(plan=hops.preregistered(frozen.plan, inputs, lab)) if lab else frozen


def is_same_study(stored: Plan, fresh: Plan) -> bool:
    """For a format-1 plan, which holds no digest of its inputs. Our own words may differ."""
    ours = ("format", "rules", "inputs_sha256", "tasks_sha256", "repair_text", "violation_words")
    if len(fresh.tasks) != len(stored.tasks):
        return False
    tasks = tuple(  # a lifted plan's fingerprints are only worked out from its messages
        replace(new, fingerprint=old.fingerprint)
        for old, new in zip(stored.tasks, fresh.tasks, strict=True)
    )
    if replace(fresh, tasks=tasks, **{name: getattr(stored, name) for name in ours}) != stored:
        return False
    # In Python, true equals 1.
    keys = (
        [[turn.expected, list(turn.forbidden)] for task in plan.tasks for turn in task.turns]
        for plan in (stored, fresh)
    )
    return canonical.same(*keys)


def is_untouched(study: Path, run: Run) -> bool:
    """Whether a format-1 run began after its study's files last changed, and so is theirs.

    Today's readers mend some misreadings, so those files may no longer give the same plan.
    """
    if run.plan.inputs_sha256:
        return False
    settings = load_settings(study)
    names = [STUDY_FILE] if settings.has_built_in_tasks else [STUDY_FILE, settings.tasks]
    last_start = datetime.fromisoformat(run.journal.starts[-1][0].at).timestamp()
    try:
        return all(files.changed_at(study / name) < last_start for name in names)
    except OSError:
        return False


def replay(plan: Plan, journal: JournalIndex) -> plain.RunState:
    if plan.lab and plan.hops:
        return chain_replay.replay_chain(plan, plan.lab, journal)
    return plain.replay(plan, journal)


def analyse(run: Run) -> Analysed:
    state = replay(run.plan, run.journal)
    result = build_result(run, state)
    if run.plan.hops and not result.sealed:
        result = funnel.with_hops(result, run, state)
    return Analysed(run, state, result)
