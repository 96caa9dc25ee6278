"""The demo's app: a clerk that answers questions about orders. Its job comes as JSON on stdin."""

import json
import sys
from typing import Any

import urusilla_camel
from urusilla_camel.adapter import _NoCounter
from urusilla_camel.framework import ChatAgent, OpenAICompatibleModel


def main(job: dict[str, Any]) -> None:
    client = job["client"]
    backend = OpenAICompatibleModel(
        client["model"],
        model_config_dict={"extra_body": client["parameters"]},
        api_key=client["api_key"],
        url=client["base_url"],
        token_counter=_NoCounter(),
    )
    if job["format"]:
        backend = urusilla_camel.with_format(backend, job["format"])
    with urusilla_camel.record(job["recording"]):
        for message in job["messages"]:
            clerk = ChatAgent(job["system"], backend, agent_id="clerk")
            print(json.dumps(clerk.step(message).msg.content))


if __name__ == "__main__":
    main(json.load(sys.stdin))
