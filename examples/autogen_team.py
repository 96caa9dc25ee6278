"""A manager chooses who works next: a clerk who fetches orders, or a router who picks the depot.

urusilla-lab record LOG -- python examples/autogen_team.py BASE_URL MODEL
"""

import asyncio
import os
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from orders import CUSTOMERS, ROLES, ROUTING, get_orders, right_depot

from urusilla_core import conversation


async def main(base_url: str, model: str) -> None:
    abilities = {"function_calling": True, "json_output": True, "structured_output": True}
    client = OpenAIChatCompletionClient(
        model=model,
        base_url=base_url,
        api_key=os.environ.get("MY_KEY", "unused"),
        model_info=abilities | {"vision": False, "family": "unknown"},
    )
    for customer in CUSTOMERS:
        clerk = AssistantAgent(
            "clerk", client, tools=[get_orders], description=ROLES["clerk"], system_message="Fetch."
        )
        router = AssistantAgent(
            "router", client, description=ROLES["router"], system_message=ROUTING
        )
        team = SelectorGroupChat(
            [clerk, router],
            client,
            termination_condition=SourceMatchTermination(["router"]),
            max_turns=4,
            allow_repeated_speaker=True,
        )
        # A new team's run is one conversation anyway. This block only adds whether it succeeded.
        with conversation(customer) as ticket:
            result = await team.run(task=f"Route the orders of customer {customer}.")
            ticket.success = result.messages[-1].to_text() == right_depot(customer)
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
