"""The demo's app: a clerk that answers questions about orders. Its job comes as JSON on stdin."""

import asyncio
import json
import sys
from typing import Any

from autogen_agentchat.agents import AssistantAgent

import urusilla_autogen
from urusilla_autogen.adapter import AutoGenAdapter
from urusilla_core.adapters import ClientSettings


async def main(job: dict[str, Any]) -> None:
    client = AutoGenAdapter().build_client(ClientSettings(**job["client"]))
    with urusilla_autogen.record(job["recording"]):
        for message in job["messages"]:
            context = urusilla_autogen.FormatContext(job["format"]) if job["format"] else None
            clerk = AssistantAgent(
                "clerk", client, system_message=job["system"], model_context=context
            )
            reply = (await clerk.run(task=message)).messages[-1]
            print(json.dumps(reply.to_text()))
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(json.load(sys.stdin)))
