"""The demo's app: a clerk that looks orders up with a tool. Its job comes as JSON on stdin."""

import asyncio
import json
import sys
from typing import Any

from autogen_agentchat.agents import AssistantAgent

import urusilla_autogen
from urusilla_autogen.adapter import AutoGenAdapter
from urusilla_core import Policy, conversation
from urusilla_core.adapters import ClientSettings
from urusilla_core.cli.demo.demo_app import SYSTEM, get_orders, is_right, question


async def main(job: dict[str, Any]) -> None:
    client = AutoGenAdapter().build_client(ClientSettings(**job["client"]))
    client.model_info["function_calling"] = True  # a study's own client offers no tool this way
    if job["policy"]:
        client = urusilla_autogen.with_policy(client, Policy.load(job["policy"]))
    with urusilla_autogen.record(job["recording"]):
        for customer in job["customers"]:
            clerk = AssistantAgent(
                "clerk", client, tools=[get_orders], system_message=SYSTEM, max_tool_iterations=2
            )
            with conversation(customer, task_id=customer) as ticket:
                result = await clerk.run(task=question(customer))
                ticket.success = is_right(customer, result.messages[-1].to_text())
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(json.load(sys.stdin)))
