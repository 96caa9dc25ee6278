"""For the tests of what earlier releases stored."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path
from urllib.parse import urlsplit

import urusilla_core
from support.provider import Provider


def receipt_of(study):
    return json.loads((study / "receipt.json").read_text())


def fresh_approval_code(study):
    """From the study's own files alone."""
    shutil.rmtree(study / "runs")
    (study / "plan.json").unlink()
    return urusilla_core.preflight(study)["approval_code"]


def _provider_at(port, script):
    """Waits for the port, which a test in another process may hold for a moment."""
    for _ in range(600):
        with contextlib.suppress(OSError):
            return Provider(script, port)
        time.sleep(0.1)
    return Provider(script, port)


def resume_with(script, study, adapter):
    """Runs under the stored approval code, with a provider at the stored address."""
    receipt = receipt_of(study)
    port = urlsplit(receipt["endpoints"][0]["base_url"]).port
    with _provider_at(port, script) as provider:
        result = urusilla_core.run_sync(study, adapter=adapter, approve=receipt["approval_code"])
    return result, provider.requests


def later_release(folder, edits):
    """An environment in which the core has these edits, each made wherever its old text is."""
    package = shutil.copytree(Path(urusilla_core.__file__).parent, folder / "later/urusilla_core")
    # `compat` holds the words of earlier releases, which no later one changes.
    sources = [path for path in package.rglob("*.py") if path.stem != "compat"]
    for old, new in edits.items():
        paths = [path for path in sources if old in path.read_text()]
        assert paths, old
        for path in paths:
            path.write_text(path.read_text().replace(old, new))
    return os.environ | {"PYTHONPATH": str(package.parent)}


# Keys that no view read. The changelog lists them.
DELETED_KEYS = {
    *("rules", "cheapest_in_money", "cost_per_million_safe_tasks", "candidates_counted", "look"),
    *("shared_trials", "input_cost_saving_percent_at_a_half", "costs_money", "best_format"),
    *("input_cost_saving_percent_at_a_tenth", "cacheable_percent_where_reported", "prices_after"),
    *("unused_saving", "unused_saving_percent", "definition_tokens", "our_definition_tokens"),
}


def holds(new, old):
    """Whether `new` has all that `old` has, but for the deleted keys."""
    if isinstance(old, dict):
        old = {key: value for key, value in old.items() if value != "as-is" or key != "format"}
        return all(
            holds(new[key], value) if key in new else key in DELETED_KEYS
            for key, value in old.items()
        )
    return new == old
