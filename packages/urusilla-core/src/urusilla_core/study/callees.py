"""Which model each logged call goes to in each arm: its own, or the one that the arm names."""

from msgspec.structs import replace

from urusilla_core.chat import Request
from urusilla_core.chat.billing import Prices
from urusilla_core.chat.shapes import APIS
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.settings.tables import Model, Settings
from urusilla_core.study.tasks.task import Task


class Callees:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.models = list(settings.receivers())

    def logged(self, task: Task) -> Model:
        if task.model is None:
            return self.models[0]
        if task.model not in self._settings.other_models:
            raise ValueError(f"its `model` has no table. Add [other_models.{task.model}]")
        return self._settings.other_models[task.model]

    def number(self, model: Model) -> int:
        if model not in self.models:
            self.models.append(model)
        return self.models.index(model)

    def under(self, policy: PolicySettings, model: Model, request: Request) -> Model:
        """As in an app, a policy changes the name and the effort, and no other setting."""
        if policy.model and policy.model != model.name:
            prices = self._prices_of(policy.model)
            model = replace(model, name=policy.model, prices=prices, same_model_as=())
        if policy.reasoning_effort:
            sent = replace(request, model=model.name)
            effort = APIS[model.api or "openai"].write_effort(
                model.extra, sent, policy.reasoning_effort
            )
            model = replace(model, extra=model.extra | effort)
        if policy.model and request.tools:  # raises where an app's policy would not send it either
            APIS[model.api or "openai"].with_model(
                model.extra | {"tools": request.tools}, model.name
            )
        return model

    def _prices_of(self, name: str) -> Prices:
        settings = self._settings
        tables = [settings.model, *settings.other_models.values()]
        known = {each.name: each.prices for each in tables} | settings.prices
        if not ((prices := known.get(name)) and all(each.prices for each in tables)):
            raise ValueError(
                "a choice between models is one of money, so each needs its prices. Beside "
                f'[model.prices], add [prices."{name}"] with `input` and `output` a million tokens'
            )
        return prices
