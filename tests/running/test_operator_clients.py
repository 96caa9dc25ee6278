import json

import openai
import pytest

from support import clients
from support.provider import TOOL_CALL, Reply, error
from support.studies import ARMS, ROOT, dialogues, lab_process, sums
from urusilla_core import ClientRefused, RunStopped

KINDS = ("openai", "azure", "anthropic", "ollama")
KEY_HEADERS = ("authorization", "api-key", "x-api-key")


class Factory:
    def __init__(self, adapter, kind, provider, **changes):
        self.build = lambda: clients.build(adapter, kind, provider.origin, **changes)
        self.built = []

    def __call__(self):
        self.built.append(self.build())
        return self.built[-1]

    @property
    def all_closed(self):
        return bool(self.built) and all(map(clients.is_closed, self.built))


@pytest.fixture
def study_for(study, provider):
    def make(kind, tasks, model=None, **settings):
        url = provider.origin if kind in ("azure", "anthropic") else provider.url
        return study(tasks, model={"base_url": url} | (model or {}), **settings)

    return make


@pytest.mark.parametrize("kind", KINDS)
def test_each_protocol_is_billed_as_the_server_billed(study_for, provider, adapter, kind):
    factory = Factory(adapter, kind, provider)
    result = study_for(kind, dialogues(1, 2)).run(adapter, client=factory)
    assert len(provider.requests) == 6
    for arm in ARMS:
        assert result["arms"][arm]["safe_successes"] == 1
        assert result["arms"][arm]["total_tokens"] == provider.billed(arm)
    assert result["arms"]["raw"]["cached_tokens"] == (16 if kind == "anthropic" else None)
    assert len(factory.built) == 3
    assert factory.all_closed


@pytest.mark.parametrize("kind", KINDS)
def test_their_own_retries_never_fire(study_for, provider, adapter, kind):
    made, factory = study_for(kind, sums(2)), Factory(adapter, kind, provider)
    tool = {"content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}
    faults = [error(500), error(429, retry_after=0), Reply(reset=True)]
    faults += [Reply("", message=tool if kind == "anthropic" else TOOL_CALL)]

    def script(request):
        sent = " ".join(request.headers.get(name, "") for name in KEY_HEADERS)
        return faults[request.number - 1] if request.number < 5 else error(401, f"bad key {sent}")

    provider.script = script
    with pytest.raises(RunStopped, match="401") as stop:
        made.run(adapter, client=factory)
    assert len(provider.requests) == len(made.journal("call")) == 5
    assert made.report()["trials"][3]["outcome"] == "unsafe"
    assert clients.KEY not in str(stop.value) + str(made.journal())
    assert factory.all_closed


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_without_temperature(study_for, provider, adapter, kind):
    made = study_for(kind, sums(1), {"temperature": None})
    made.run(adapter, client=Factory(adapter, kind, provider, temperature=None))
    assert "temperature" not in str(provider.requests[0].body)


@pytest.mark.parametrize("kind", KINDS)
def test_constrained_output_is_sent(study_for, provider, adapter, kind):
    made = study_for(kind, sums(1), constrained_output=True)
    made.run(adapter, client=Factory(adapter, kind, provider))
    field = {"anthropic": "output_config", "ollama": "format"}.get(kind, "response_format")
    field = "response_format" if (adapter, kind) == ("camel", "ollama") else field  # it uses /v1
    assert ['"required": ["answer"]' in json.dumps(r.body[field]) for r in provider.requests] == [
        True
    ] * 3


def test_anthropic_gets_a_large_output_limit_and_the_fields_that_frameworks_drop(
    study_for, provider, adapter
):
    extra = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    model = {"max_output_tokens": 32_000, "context_tokens": None, "extra": extra}
    made = study_for("anthropic", sums(1), model, constrained_output=True)
    made.run(adapter, client=Factory(adapter, "anthropic", provider, max_tokens=32_000))
    body = provider.requests[0].body
    assert (body["max_tokens"], body["thinking"]) == (32_000, extra["thinking"])
    assert body["output_config"].keys() == {"effort", "format"}


def test_anthropics_cache_tokens_are_priced(study_for, provider, adapter):
    prices = {"input": 3, "output": 0, "cached_input": 0.3, "cache_write": 3.75}
    made = study_for("anthropic", sums(1), {"prices": prices})
    arm = made.run(adapter, client=Factory(adapter, "anthropic", provider))["arms"]["raw"]
    assert float(arm["cost"]) * 1e6 == pytest.approx((arm["prompt_tokens"] - 12) * 3 + 2.4 + 15)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "another"}, 'model = "another"'),
        ({"temperature": 0.7}, "temperature = 0.7"),
        ({"max_tokens": None}, "max_tokens = none"),
        ({"top_p": 0.5}, "top_p, which the plan does not have"),
        ({"extra_body": {"secret_sauce": "hunter2"}}, "secret_sauce, which"),
        ({"extra_body": {"stream": True}}, "streams"),
        ({"extra_body": {"tools": [{"type": "web_search"}]}}, "tools"),
    ],
)
def test_settings_that_differ_from_the_plan_are_refused(study, provider, adapter, changes, cause):
    made, factory = study(), Factory(adapter, "openai", provider, **changes)
    with pytest.raises(ClientRefused, match=cause) as refusal:
        made.run(adapter, client=factory)
    assert "hunter2" not in str(refusal.value)
    assert provider.requests == []
    assert factory.all_closed
    assert not list(made.folder.glob("runs/*/"))


def test_another_endpoint_is_refused(study, provider, adapter):
    made = study(model={"base_url": provider.origin + "/elsewhere"})
    with pytest.raises(ClientRefused, match="base_url"):
        made.run(adapter, client=Factory(adapter, "openai", provider))
    assert provider.requests == []


def test_a_shared_client_is_refused(study, provider, adapter):
    one = clients.build(adapter, "openai", provider.origin)
    for client in (one, lambda: one):
        with pytest.raises(ClientRefused, match="shared"):
            study().run(adapter, client=client)
    assert provider.requests == []
    assert clients.is_closed(one)


def test_a_mismatch_in_the_last_arm_costs_nothing(study, provider, adapter):
    models = iter(["scripted", "scripted", "another"])
    with pytest.raises(ClientRefused, match="urusilla arm"):
        study().run(
            adapter, client=lambda: clients.build(adapter, "openai", provider.origin, next(models))
        )
    assert provider.requests == []


def test_autogens_cache_and_name_prefixes_are_refused(study, provider):
    from autogen_ext.models.cache import ChatCompletionCache

    inner = Factory("autogen", "openai", provider)
    with pytest.raises(ClientRefused, match="cache"):
        study().run(client=lambda: ChatCompletionCache(inner()))
    assert inner.all_closed
    with pytest.raises(ClientRefused, match="changes the prompt"):
        study().run(client=Factory("autogen", "openai", provider, add_name_prefixes=True))
    assert provider.requests == []


def test_camels_streaming_and_default_tools_are_refused(study, provider):
    tool = {"type": "function", "function": {"name": "f", "parameters": {}}}
    for changes, cause in (({"stream": True}, "streams"), ({"tools": [tool]}, "tools")):
        with pytest.raises(ClientRefused, match=cause):
            study().run("camel", client=Factory("camel", "openai", provider, **changes))
    assert provider.requests == []


def test_the_operators_http_client_is_kept(study, provider):
    def factory(settings):
        http = openai.DefaultAsyncHttpxClient(headers={"X-Team": "blue"})
        return clients.build("autogen", "openai", provider.origin, settings.model, http_client=http)

    study().run(client=factory)
    assert {request.headers["x-team"] for request in provider.requests} == {"blue"}


def test_the_client_flag_imports_from_the_current_folder(study, provider, adapter, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"import sys; sys.path.append({str(ROOT / 'tests')!r})\nfrom support import clients\n"
        f"def make(): return clients.build({adapter!r}, 'openai', {provider.origin!r})"
    )
    made = study()
    made.preflight()
    done = lab_process(
        "run", made, "--adapter", adapter, "--approve", made.code, "--client", "mine:make"
    )
    assert done.returncode == 0, done.stderr
    assert provider.requests[0].headers["authorization"] == f"Bearer {clients.KEY}"
