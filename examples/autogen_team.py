"""A clerk fetches a customer's orders with a tool, and a router picks the depot.

python examples/autogen_team.py BASE_URL MODEL RECORDING [FORMAT]
"""

import asyncio
import os
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from orders import CUSTOMERS, ROUTING, get_orders

import urusilla_autogen


async def main(base_url: str, model: str, recording: str, format_name: str | None = None) -> None:
    abilities = {"function_calling": True, "json_output": True, "structured_output": True}
    client = OpenAIChatCompletionClient(
        model=model,
        base_url=base_url,
        api_key=os.environ.get("MY_KEY", "unused"),
        model_info=abilities | {"vision": False, "family": "unknown"},
    )
    with urusilla_autogen.record(recording):
        for customer in CUSTOMERS:
            context = urusilla_autogen.FormatContext(format_name) if format_name else None
            clerk = AssistantAgent("clerk", client, tools=[get_orders], system_message="Fetch.")
            router = AssistantAgent("router", client, system_message=ROUTING, model_context=context)
            team = RoundRobinGroupChat([clerk, router], max_turns=2)
            result = await team.run(task=f"Route the orders of customer {customer}.")
            print(customer, result.messages[-1].to_text())
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
