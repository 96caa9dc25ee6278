"""A clerk fetches a customer's orders with a tool, and a router picks the depot.

    urusilla-lab record LOG -- python examples/autogen_team.py BASE_URL MODEL

With more arguments, it records itself and applies a policy from its own code:

    python examples/autogen_team.py BASE_URL MODEL LOG [POLICY_FILE [SHARE]]
"""

import asyncio
import os
import sys
from contextlib import nullcontext

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from orders import CUSTOMERS, ROUTING, get_orders, right_depot

import urusilla_autogen
from urusilla_core import Policy, conversation


async def main(
    base_url: str, model: str, log: str = "", policy: str = "", share: str = "1"
) -> None:
    abilities = {"function_calling": True, "json_output": True, "structured_output": True}
    client = OpenAIChatCompletionClient(
        model=model,
        base_url=base_url,
        api_key=os.environ.get("MY_KEY", "unused"),
        model_info=abilities | {"vision": False, "family": "unknown"},
    )
    if policy:
        client = urusilla_autogen.with_policy(client, Policy.load(policy), share=float(share))
    with urusilla_autogen.record(log) if log else nullcontext():
        for customer in CUSTOMERS:
            clerk = AssistantAgent("clerk", client, tools=[get_orders], system_message="Fetch.")
            router = AssistantAgent("router", client, system_message=ROUTING)
            team = RoundRobinGroupChat([clerk, router], max_turns=2)
            with conversation(customer) as ticket:
                result = await team.run(task=f"Route the orders of customer {customer}.")
                ticket.success = right_depot(customer) in result.messages[-1].to_text()
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
