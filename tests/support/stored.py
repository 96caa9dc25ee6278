"""For the tests of what earlier releases stored."""

import json
from urllib.parse import urlsplit

import urusilla_core
from support.provider import Provider


def receipt_of(study):
    return json.loads((study / "receipt.json").read_text())


def resume_with(script, study, adapter):
    """Runs under the stored approval code, with a provider at the stored address."""
    receipt = receipt_of(study)
    port = urlsplit(receipt["endpoints"][0]["base_url"]).port
    with Provider(script, port) as provider:
        result = urusilla_core.run_sync(study, adapter=adapter, approve=receipt["approval_code"])
    return result, provider.requests


def holds(new, old):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return new == old
