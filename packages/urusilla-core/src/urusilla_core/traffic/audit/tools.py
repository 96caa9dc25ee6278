"""What each tool costs: its definition and its results, with every resend."""

from collections import Counter, defaultdict

from urusilla_core.chat.prices import Prices
from urusilla_core.chat.types import tools_answered
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.traffic.audit.candidates import Bill
from urusilla_core.traffic.audit.result import ToolAudit
from urusilla_core.traffic.counting import CallSize


class ToolUse:
    def __init__(self) -> None:
        self._calls, self._results = Counter[str](), Counter[str]()
        self._cached_results: dict[str, float] = defaultdict(float)

    def add(self, call: LoggedCall, size: CallSize, held: int, hit_rate: float) -> None:
        first_message = len(size.definitions.tokens)
        for index, name in enumerate(tools_answered(call.request.messages)):
            if name:
                self._results[name] += (tokens := size.messages[index].tokens)
                if first_message + index < held:
                    self._cached_results[name] += hit_rate * tokens
        for each in call.response.tool_calls:
            self._calls[each.name] += 1

    def audits(self, bill: Bill, prices: Prices | None) -> dict[str, ToolAudit]:
        """The largest first."""

        def cost(tokens: int, cached: float) -> float | None:
            return round(prices.projected_input_cost(tokens, cached), 6) if prices else None

        names = sorted({*bill.by_tool, *self._results, *self._calls})
        return {
            name: ToolAudit(
                bill.by_tool[name],
                self._calls[name],
                self._results[name],
                cost(bill.by_tool[name], bill.cached_by_tool[name]),
                cost(self._results[name], self._cached_results[name]),
            )
            for name in sorted(names, key=lambda name: -bill.by_tool[name] - self._results[name])
        }
