"""A provider that costs almost no CPU: one fixed reply after a fixed delay, on loopback.

python benchmarks/latency_server.py SECONDS
"""

import asyncio
import json
import re
import sys

MESSAGE = {"role": "assistant", "content": '{"answer": "Paris"}'}
BODY = json.dumps(
    {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "bench",
        "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 300, "completion_tokens": 6, "total_tokens": 306},
    }
).encode()
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


async def main(delay: float) -> None:
    served = 0

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal served
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.startswith(b"GET"):  # how many calls so far
                    writer.write(HEAD % len(str(served)) + str(served).encode())
                    continue
                await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
                served += 1
                await asyncio.sleep(delay)
                writer.write(HEAD % len(BODY) + BODY)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=256)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1])))
