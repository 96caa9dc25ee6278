"""Real providers' exchanges, played back from memory. Their URLs are real, and never reached."""

import json

import httpx


def real_exchanges(data):
    paths = sorted((data / "exchanges").glob("*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def wire_cases(data, kind):
    return json.loads((data / "field/wire-cases.json").read_text())[kind]


def play(url, request, reply="{}"):
    """Sends the request as an SDK would. Gives the body that the provider received."""
    content = reply if isinstance(reply, bytes | str) else json.dumps(reply)
    content, received = content.encode() if isinstance(content, str) else content, []

    def answer(sent):
        received.append(json.loads(sent.content))
        return httpx.Response(200, content=iter([content[:100], content[100:]]))

    with httpx.Client(transport=httpx.MockTransport(answer), trust_env=False) as http:
        if request.get("stream") or url.endswith("-stream"):
            with http.stream("POST", url, json=request) as response:
                response.read()
        else:
            http.post(url, json=request)
    return received[0]
