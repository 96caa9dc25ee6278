"""Loads study.toml and checks the rules between its settings."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from urusilla_core.base import canonical, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.base.toml_file import TomlFile
from urusilla_core.chat.wire import others
from urusilla_core.study.settings.tables import Ceilings, Model, Settings
from urusilla_core.study.tasks.task import check_arm_name

STUDY_FILE = "study.toml"
_MODEL_LISTS = ("models", "hops")
_NOT_EXTRA = {
    *("model", "messages", "system", "temperature", "max_tokens", "max_completion_tokens", "n"),
    *("stream", "stream_options", "tools", "tool_choice", "functions"),
    *("function_call", "web_search_options", "num_predict", "api_key"),
}


def study_folder(path: str | Path) -> Path:
    folder = Path(path)
    if folder.name == STUDY_FILE and folder.is_file():
        return folder.parent
    if not (folder / STUDY_FILE).exists():
        raise InputError(
            f"{folder / STUDY_FILE} does not exist. Start a study with: urusilla-lab init {folder}"
        )
    return folder


def load_settings(folder: Path, *more_checks: Callable[[TomlFile, Settings], None]) -> Settings:
    file = TomlFile(folder / STUDY_FILE)
    _inherit_models(file.data)
    if isinstance(lab := file.data.get("lab"), dict) and lab.get("experiment_class") in (
        "INDEPENDENT-CROSS-PLAY",
        "ORGANIC-OBSERVATION",
    ):
        file.refuse(
            "lab.experiment_class",
            "one operator's run is neither independent nor organic. "
            'Use "SAME-PROJECT-ORCHESTRATED" or "EXTERNAL-CONTROLLED".',
        )
    settings = file.convert(Settings)
    _check_model(file, settings.model, "model")
    for hop in settings.hops:
        _check_model(file, hop.model, "hops.model")
    for model in settings.models:
        _check_model(file, model, "models")
    for name, other in settings.other_models.items():
        _check_model(file, other, f"other_models.{name}")
    if settings.judge:
        _check_model(file, settings.judge, "judge")
    _check_log_settings(file, settings)
    _check_arms(file, settings)
    _check_columns(file, settings)
    _check_exchange(file, settings)
    check_id(file, settings.id)
    if settings.operator:
        check_id(file, settings.operator.id)
    for check in more_checks:
        check(file, settings)
    arms = {name: arm.with_files_read(folder) for name, arm in settings.arms.items()}
    return replace(settings, arms=arms)


def load_shared_ceilings(path: Path) -> Ceilings:
    ceilings = TomlFile(path).convert(Ceilings)
    if ceilings == Ceilings():
        raise InputError(f"{path} sets no ceiling. Add max_calls, max_tokens or max_cost.")
    return ceilings


def _inherit_models(data: dict[str, Any]) -> None:
    """Each of [[models]], and each hop's model, is [model] with its own changes."""
    models, hops = (each if isinstance(each := data.get(k), list) else [] for k in _MODEL_LISTS)
    base = data.get("model", {} if models else None)
    if not isinstance(base, dict):
        return
    for hop in hops:
        if isinstance(hop, dict) and isinstance(own := hop.get("model", {}), dict):
            hop["model"] = _inherited(base, own)
    models[:] = [_inherited(base, own) if isinstance(own, dict) else own for own in models]
    if models and isinstance(models[0], dict):
        # With [[models]], [model] need hold only what they share.
        data["model"] = {k: models[0][k] for k in ("name", "base_url") if k in models[0]} | base
    # These are other calls than [model]'s, so they do not sample as it does.
    reached = others(data["model"], ("temperature", "extra", "context_tokens"))
    if isinstance(judge := data.get("judge"), dict):
        data["judge"] = _inherited(reached, judge)
    if isinstance(tables := data.get("other_models"), dict):
        for name, own in tables.items():
            if isinstance(own, dict):
                tables[name] = _inherited(reached, {"name": name} | own)


def _inherited(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A key never follows to another endpoint, nor prices to another model."""
    model = dict(base)
    for changed, dropped in (
        ("base_url", "api_key_env"),
        ("base_url", "same_model_as"),
        ("name", "prices"),
    ):
        if own.get(changed, base.get(changed)) != base.get(changed):
            model.pop(dropped, None)
    return model | own


def _has_detours(settings: Settings) -> bool:
    """Whether an arm may be sent, or reply in, anything but its own messages and JSON."""
    is_plain = (settings.route, settings.replies) == ("fixed", "json")
    return bool(settings.lab or settings.fallback or not is_plain)


def _check_arms(file: TomlFile, settings: Settings) -> None:
    for name, arm in settings.arms.items():
        if arm.otherwise:
            file.refuse(f"arms.{name}.otherwise", "`otherwise` is for a rollout. Remove it here.")
        try:
            check_arm_name(name)
        except ValueError as error:
            file.refuse(f"arms.{name}", f"{error}.")
    ids = [model.id for model in settings.models]
    if len(set(ids)) < len(ids):
        file.refuse("models.id", "two of the [[models]] have one `id`. Give each its own.")
    is_one_word = re.fullmatch(r"\s*[^\W\d_](?:[^\W\d]|-)*\s*", settings.contract)
    if is_one_word and settings.contract not in ("schema", "example"):
        file.refuse(
            "contract",
            '`contract` must be "example", "schema", or a sentence of your own such as '
            '"Reply as {example}".',
        )
    if settings.traffic and (settings.has_built_in_tasks or _has_detours(settings)):
        file.refuse(
            "traffic",
            "in a study of traffic only the payloads differ between arms. Remove [lab], "
            "`fallback`, `route`, `replies` and built-in tasks.",
        )


def _check_log_settings(file: TomlFile, settings: Settings) -> None:
    for name in ("guard_tasks", "other_models", "prices", "judge"):
        if getattr(settings, name) and not settings.traffic:
            file.refuse(name, f"`{name}` needs a study that `init --from` wrote. Remove it.")
    if settings.judge and not settings.grader.sends_whole_call:
        file.refuse("judge", "[judge] needs whole replies. Use `init --from LOG --score actions`.")
    tried = [each for arm in settings.arms.values() for each in arm.each()]
    if settings.models and (
        settings.other_models or any(each.model or each.reasoning_effort for each in tried)
    ):
        file.refuse(
            "models",
            "[[models]] sends every task to each of its models, so it cannot be combined with "
            "[other_models], or with an arm's `model` or `reasoning_effort`. Use one or the other.",
        )
    if unused := settings.prices.keys() - {each.model for each in tried}:
        file.refuse("prices", f"no arm has model = {min(unused)!r}. Remove its prices.")


def _check_model(file: TomlFile, model: Model, table: str) -> None:
    place = f"{table}.base_url"
    try:
        url = urlsplit(model.base_url)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\x00-\x1f]", model.base_url):
        file.refuse(place, f'`{place}` must be a full URL, such as "http://127.0.0.1:8000/v1".')
    if "@" in url.netloc or url.query or url.fragment:
        file.refuse(place, f"`{place}` may hold no credentials or query. Use `api_key_env`.")
    path = "/v1/messages" if model.api == "anthropic" else "/chat/completions"
    if url.path.rstrip("/").endswith(path):
        file.refuse(place, f"`{place}` ends before {path}. Remove that part.")
    if model.api == "anthropic" and model.output_limit_field != "max_tokens":
        file.refuse(table, 'api = "anthropic" takes no `output_limit_field`. Remove that.')
    if model.api_key_env and (
        not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", model.api_key_env)
        or re.search(r"(?=[A-Za-z]*\d)(?=[A-Z\d]*[a-z])[A-Za-z\d]{20}", model.api_key_env)
    ):
        file.refuse(
            f"{table}.api_key_env",
            "`api_key_env` is the name of an environment variable, such as MY_KEY, not the key.",
        )
    if "response_format" in model.extra:
        file.refuse(
            f"{table}.extra.response_format",
            "`response_format` cannot be set in [model.extra]. Above the first table, set "
            'constrained_output = true for a schema, or constrained_output = "json" for JSON mode.',
        )
    if clash := sorted(_NOT_EXTRA & model.extra.keys()):
        file.refuse(f"{table}.extra.{clash[0]}", f"`{clash[0]}` cannot be set in [model.extra].")
    _check_plain(file, model.extra, f"{table}.extra")
    if secrets := redaction.mask_document(model.extra, "extra")[1]:
        file.refuse(f"{table}.extra", f"`{secrets[0]}` looks like a secret. Use `api_key_env`.")


def _check_plain(file: TomlFile, value: Any, place: str) -> None:
    try:
        canonical.dumps(value)
    except TypeError:
        file.refuse(place, f"`{place}` holds a date or a time. Put it in quotes.")


def _check_columns(file: TomlFile, settings: Settings) -> None:
    columns = settings.columns
    try:
        if re.compile(columns.expected_pattern or "").groups > 1:
            raise re.error("it has more than one group")
    except re.error as error:
        file.refuse("columns.expected_pattern", f"`expected_pattern` is not usable: {error}.")
    try:
        b"a".decode(codecs.lookup(columns.encoding or "utf-8").name, "ignore")
    except (LookupError, ValueError):
        file.refuse("columns.encoding", '`encoding` is unknown. Use a name such as "cp1252".')
    _check_plain(file, settings.scoring.forbidden, "scoring.forbidden")


def _check_sender(file: TomlFile, settings: Settings) -> None:
    if settings.sender == "harness":
        for name in ("sender_brief", "sender_output_tokens"):
            if getattr(settings, name):
                file.refuse(name, f'`{name}` needs sender = "model". Set that, or remove it.')
    elif settings.traffic or _has_detours(settings):
        file.refuse(
            "sender",
            'sender = "model" cannot be combined with [traffic], [lab], `fallback`, `route` or '
            "`replies`. Remove those, or remove `sender`.",
        )


def _check_whole_calls(file: TomlFile, settings: Settings) -> None:
    if settings.limits.repairs:
        file.refuse("limits.repairs", "a logged action is asked for once. Remove `repairs`.")
    if settings.constrained_output:
        file.refuse(
            "constrained_output",
            "each call is sent with the `response_format` that its task has, as in the log. "
            "Remove `constrained_output`.",
        )
    if "parallel_tool_calls" in settings.model.extra:
        file.refuse(
            "model.extra.parallel_tool_calls",
            "`parallel_tool_calls` belongs to each task in the task file. Remove it here.",
        )


def _check_exchange(file: TomlFile, settings: Settings) -> None:
    if settings.grader.sends_whole_call:
        _check_whole_calls(file, settings)
    _check_sender(file, settings)
    if settings.fallback and not settings.limits.repairs:
        file.refuse(
            "fallback",
            "a fallback is paid from the repair budget that all arms share. "
            "Set `repairs = 1` or more under [limits].",
        )
    if settings.constrained_output and settings.replies == "own-format":
        file.refuse(
            "constrained_output",
            '`constrained_output` makes every arm reply in JSON, so `replies` must be "json".',
        )


def check_id(file: TomlFile, name: str) -> None:
    if redaction.mask_text(name)[1]:
        file.refuse("id", "an `id` that starts with sk- would be masked as a key. Rename it.")
