"""The same prompts through a bare openai loop, or through Inspect AI.

python benchmarks/peers.py bare|inspect PROMPTS.json BASE_URL CONCURRENCY
"""

import asyncio
import json
import sys
from pathlib import Path


async def bare(system: str, prompts: list[str], url: str, concurrency: int) -> None:
    import openai

    slots = asyncio.Semaphore(concurrency)
    async with openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) as client:

        async def call(prompt: str) -> None:
            messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
            async with slots:
                await client.chat.completions.create(
                    model="bench", messages=messages, temperature=0, max_tokens=32
                )

        await asyncio.gather(*map(call, prompts))


def inspect(system: str, prompts: list[str], url: str, concurrency: int) -> None:
    """Tuned for speed: no display, no live log, one flush at the end."""
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes

    inspect_ai.eval(
        inspect_ai.Task([Sample(prompt, target="Paris") for prompt in prompts], scorer=includes()),
        model="openai-api/local/bench",
        model_base_url=url,
        model_args={"api_key": "unused"},
        system_message=system,
        temperature=0,
        max_tokens=32,
        max_connections=concurrency,
        max_samples=concurrency,
        display="none",
        log_realtime=False,
        log_buffer=len(prompts),
    )


if __name__ == "__main__":
    peer, path, url, concurrency = sys.argv[1:]
    system, *prompts = json.loads(Path(path).read_text())
    if peer == "bare":
        asyncio.run(bare(system, prompts, url, int(concurrency)))
    else:
        inspect(system, prompts, url, int(concurrency))
