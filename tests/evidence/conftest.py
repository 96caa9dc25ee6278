import json

import jsonschema
import pytest

import urusilla_core
from support.studies import DATA, dialogues
from urusilla_core.base import canonical

LAB = {
    "hypothesis": "No saving.",
    "stop_rule": "At the last hop.",
    "task_licence": "MIT",
    "redaction_policy": "Mask secrets.",
    "allow_adoption": True,
    "allow_retransmission": True,
    "utility_threshold": -1e6,
}


@pytest.fixture
def chain_study(study, capsule, provider):
    """`replies` maps a phrase of a prompt to what the agent says instead of the right answer."""

    def make(replies=None, hops="ab", lab=None, tasks=None, **settings):
        hops = [{"id": name, "model": {"name": f"model-{name}"}} for name in hops]
        settings = (
            capsule | {"operator": {"id": "me"}, "lab": LAB | (lab or {}), "hops": hops} | settings
        )
        made = study(tasks or dialogues(2), **settings)

        def script(request):
            reply = next(
                (r for phrase, r in (replies or {}).items() if phrase in request.prompt), None
            )
            return reply(request) if callable(reply) else reply or made.answer(request)

        provider.script = script
        return made

    return make


@pytest.fixture
def records(provider, tmp_path):
    """Converts a run every way, and holds each record against the traffic that the server saw."""

    def convert(made, *, whole=True):
        out = {}
        for to in ("chain", "agent-result", "submission"):
            (path,) = urusilla_core.convert(made.folder, to=to, output=tmp_path / f"{to}.json")
            urusilla_core.validate(path)
            assert "boxes" not in path.read_text()
            out[to] = json.loads(path.read_text())
        if (schema := DATA / "lab/result.schema.json").exists():
            jsonschema.validate(out["agent-result"], json.loads(schema.read_text()))
        traffic = {canonical.sha256(request.prompt) for request in provider.requests}
        traffic |= {canonical.sha256(r.replied or "") for r in provider.requests if r.billed}
        listed = {e["content_sha256"] for hop in out["chain"]["hops"] for e in hop["transcript"]}
        assert listed == traffic if whole else listed < traffic
        assert "VERIFIED" not in out["submission"]["title"]
        assert urusilla_core.verify(made.folder)["complete"]
        return out["chain"], out["agent-result"], out["submission"]

    return convert
