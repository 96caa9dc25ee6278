"""Helpers that reach into the core. Apart, since test apps must not load its upper layers."""

import os
import shutil
from collections import Counter
from pathlib import Path

from urusilla_core.base import downloads
from urusilla_core.lab.seam import analyse
from urusilla_core.running.journal.folder import open_run


def as_if_fetched(data):
    """Fills the cache, so that `fetch` downloads nothing."""
    downloads.cache_folder().mkdir()
    shutil.copy(data / "lab" / downloads.CAPSULE.name, downloads.CAPSULE.cached)
    vocabulary = max((data / "tiktoken").iterdir(), key=os.path.getsize)
    shutil.copy(vocabulary, downloads.VOCABULARY.cached)


def shared_trials(study):
    """By arm, the trials that took the baseline's reply and sent no request of their own."""
    trials = analyse(open_run(Path(study))).state.trials()
    return Counter(each.arm for each in trials if each.is_shared and each.outcome)
