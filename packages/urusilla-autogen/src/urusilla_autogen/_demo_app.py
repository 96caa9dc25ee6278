"""The demo's app: a clerk that looks orders up with a tool. It takes BASE_URL MODEL CUSTOMERS."""

import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient

from urusilla_core import conversation
from urusilla_core.cli.demo.demo_app import SETTINGS, SYSTEM, get_orders, is_right, question

_ABILITIES = ModelInfo(
    vision=False, function_calling=True, json_output=True, structured_output=True, family="unknown"
)


async def main(base_url: str, model: str, customers: str) -> None:
    client = OpenAIChatCompletionClient(
        model=model, base_url=base_url, api_key="unused", model_info=_ABILITIES, **SETTINGS
    )
    for customer in range(1, int(customers) + 1):
        clerk = AssistantAgent(
            "clerk", client, tools=[get_orders], system_message=SYSTEM, max_tool_iterations=2
        )
        with conversation(customer, task_id=customer) as ticket:
            result = await clerk.run(task=question(customer))
            ticket.success = is_right(customer, result.messages[-1].to_text())
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
