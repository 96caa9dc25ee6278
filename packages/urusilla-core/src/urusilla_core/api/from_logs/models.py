"""The models that logged calls went to, with their endpoints and settings, as a study's tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from msgspec import UNSET
from msgspec.structs import asdict, replace

from urusilla_core.base import canonical
from urusilla_core.base.masking import masked
from urusilla_core.base.toml_file import table_lines
from urusilla_core.chat import Body
from urusilla_core.chat.billing import Prices
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import EFFORT
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.study.settings.tables import Model
from urusilla_core.traffic.price_list import PriceList

NO_ENDPOINT, NO_NAME = "http://127.0.0.1:8000/v1", "my-model"
# A log can name any address, so a key goes only to the host that issued it.
_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
    "api.mistral.ai": "MISTRAL_API_KEY",
    "api.groq.com": "GROQ_API_KEY",
    "api.x.ai": "XAI_API_KEY",
}
_CALLED_PATH = re.compile(r"(/deployments/[^/]+)?/(chat/completions|responses|messages)/?\Z")
_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_SAMPLING = {
    "openai": ("top_p", "frequency_penalty", "presence_penalty", "stop", "verbosity", EFFORT),
    "anthropic": ("top_p", "top_k", "stop_sequences", "thinking", "output_config"),
}
_ROOM_TO_REASON, _ROOM_TO_JUDGE = 4096, 512


class LoggedModels:
    """An agent's calls to one model are all replayed with its commonest settings."""

    def __init__(
        self,
        calls: Sequence[LoggedCall],
        prices: PriceList,
        reply_tokens: Callable[[LoggedCall], int],
        tried: str | None,
    ) -> None:
        by_source: dict[object, list[LoggedCall]] = defaultdict(list)
        for call in calls:
            by_source[_source(call)].append(call)
        alike: dict[object, list[LoggedCall]] = defaultdict(list)
        for own in by_source.values():
            spelled = [canonical.dumps(_sampling(call)) for call in own]
            usual = Counter(spelled).most_common(1)[0][0]
            own.insert(0, own.pop(spelled.index(usual)))
            alike[own[0].model, own[0].endpoint, usual] += own
        self.tables: dict[str | None, Model] = {}  # None is [model], and has the most calls
        self._ids: dict[object, str | None] = {}
        for group in sorted(alike.values(), key=lambda each: -len(each)):
            model = _model(group, prices, max(map(reply_tokens, group)), tried)
            name = model.name if self.tables else None
            if name in self.tables:
                name = f"{name}-{len(self.tables)}"
            self.tables[name] = model
            self._ids |= dict.fromkeys(map(_source, group), name)

    def id_of(self, call: LoggedCall) -> str | None:
        return self._ids[_source(call)]

    def of(self, call: LoggedCall) -> Model:
        return self.tables[self.id_of(call)]

    def lines(self) -> list[str]:
        lines: list[str] = []
        for name, model in self.tables.items():
            table = "model" if name is None else f"other_models.{canonical.toml(name)}"
            lines += ["", *model_lines(table, model, self.tables[None])]
        return lines

    def judge(self, name: str | None, prices_of: Callable[[str, Model], Prices | None]) -> Model:
        """By default the dearest, whose replies the others are held against."""
        dearest = max(
            self.tables.values(), key=lambda each: each.prices.output if each.prices else 0
        )
        like = next((each for each in self.tables.values() if each.name == name), dearest)
        name = name or like.name
        reasons = like.api != "anthropic" and profile(name).reasons
        return replace(
            like,
            name=name,
            temperature=None,
            extra={},
            max_output_tokens=_ROOM_TO_REASON if reasons else _ROOM_TO_JUDGE,
            output_limit_field="max_completion_tokens" if reasons else like.output_limit_field,
            prices=like.prices if name == like.name else prices_of(name, like),
        )


def _source(call: LoggedCall) -> object:
    return call.agent, call.model, call.endpoint


def _is_anthropics(call: LoggedCall) -> bool:
    return (call.endpoint or "").rstrip("/").endswith("/messages")


def _sampling(call: LoggedCall) -> Body:
    """Only settings that we know, since a log may hold anything."""
    given = dict(call.request.settings)
    for holder, inner, name in ("reasoning", "effort", EFFORT), ("text", "verbosity", "verbosity"):
        if isinstance(given.get(holder), dict):  # as the Responses API has them
            given.setdefault(name, given[holder].get(inner))
    names = ("temperature", *_SAMPLING["anthropic" if _is_anthropics(call) else "openai"])
    known = {
        name: given[name] for name in names if name in given and canonical.is_json(given[name])
    }
    # TOML has no null.
    return {k: v for k, v in known.items() if all(n is not None for n, _ in canonical.walk([v]))}


def _base_url(call: LoggedCall) -> str:
    """Azure serves each deployment under its /v1 too."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/[\w./%~-]*", call.endpoint or ""):
        return NO_ENDPOINT
    base = _CALLED_PATH.sub(lambda path: "/v1" if path[1] else "", call.endpoint or "")
    return re.sub(r"/api/chat\Z", "/v1", base)


def _model(calls: list[LoggedCall], prices: PriceList, longest: int, tried: str | None) -> Model:
    first = calls[0]
    name, url, extra = masked(first.model or NO_NAME), _base_url(first), _sampling(first)
    temperature = extra.pop("temperature", None)
    limits = [
        next(
            (n for key in _LIMITS if type(n := call.request.settings.get(key)) is int and n > 0), 0
        )
        for call in calls
    ]
    reasons = profile(first.served_model).reasons or profile(tried).reasons
    limit = max(2 * longest, _ROOM_TO_REASON if reasons else 256)
    is_completion = reasons or "max_completion_tokens" in first.request.settings
    return Model(
        name,
        url,
        _KEYS.get(urlsplit(url).netloc) if url.startswith("https:") else None,
        temperature if canonical.is_number(temperature) and 0 <= temperature <= 2 else None,
        max(limits) if all(limits) else max(limit, *limits),
        "max_completion_tokens" if is_completion and not _is_anthropics(first) else "max_tokens",
        extra=masked(extra),
        prices=prices.prices_for(first),
        api="anthropic" if _is_anthropics(first) else UNSET,
    )


def model_lines(table: str, model: Model, parent: Model) -> list[str]:
    """Other tables inherit from [model], so they undo what they do not share with it."""
    values: dict[str, Any] = {"name": model.name, "base_url": model.base_url}
    if model.api or parent.api:
        values["api"] = model.api or "openai"
    if model.api_key_env:
        values["api_key_env"] = model.api_key_env
    if model.temperature is not None:
        values["temperature"] = model.temperature
    values["max_output_tokens"] = model.max_output_tokens
    if "max_completion_tokens" in (model.output_limit_field, parent.output_limit_field):
        values["output_limit_field"] = model.output_limit_field
    lines = table_lines(values, table)
    if not model.api_key_env:
        lines.append('# api_key_env = "MY_KEY"   # the variable\'s name, never the key')
    if model is parent:
        if model.temperature is None:
            lines.append("# temperature = 0")
        lines.append("# context_tokens = 128000")
    if model.extra:
        lines += table_lines(model.extra, f"{table}.extra")
    return [*lines, *price_lines(f"{table}.prices", model.prices)]


def judge_lines(judge: Model, parent: Model) -> list[str]:
    """On the study's own model it repeats nothing of [model], and so follows an edit of that."""
    if (judge.name, judge.base_url, judge.api) != (parent.name, parent.base_url, parent.api):
        return model_lines("judge", judge, parent)
    values: dict[str, Any] = {"max_output_tokens": judge.max_output_tokens}
    if judge.output_limit_field != parent.output_limit_field:
        values["output_limit_field"] = judge.output_limit_field
    return [
        *table_lines(values, "judge"),
        '# name = "a-stronger-model"   # otherwise that of [model]',
    ]


def price_lines(table: str, prices: Prices | None) -> list[str]:
    if not prices:
        return [f"# [{table}]           # per million tokens", "# input = 0.15", "# output = 0.60"]
    amounts = (f"{k} = {v:f}" for k, v in asdict(prices).items() if isinstance(v, Decimal))
    return [f"[{table}]             # per million tokens", *amounts]
