"""One process generates with distilgpt2, and several asyncio clients stream its tokens at once.

One client hangs up early and one request fails. No file is left in the folder.
Needs torch and transformers 5.27. Usage: serve_distilgpt2.py [FOLDER]
"""

from __future__ import annotations

import asyncio
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from multiprocessing.queues import Queue
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bedplate.save import StepReader, Writer, clear

MODEL = "distilbert/distilgpt2"
FOLDER = sys.argv[1] if len(sys.argv) > 1 else "output"
PREFIX = os.path.join(FOLDER, "ids")
PROMPTS = ["The capital of France is", "Once upon a time", "To boil an egg,"]
TOKENS_PER_ANSWER = 12
TIMEOUT = 600
"""For each token. Only a generator that has died goes without a word."""


def greedy_tokens(model: Any, prompt: list[int]) -> Iterator[Any]:
    import torch

    tokens, cache = torch.tensor([prompt]), None
    while True:
        with torch.no_grad():
            result = model(tokens, cache=cache, use_cache=True)
        tokens, cache = result.logits[:, -1:].argmax(-1), result.cache
        yield tokens


def generate(orders: Queue[Any]) -> None:
    """Take turns over the open requests, a token each. A request's number is its ``batch_idx``."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    running: dict[int, Iterator[Any]] = {}
    last_steps: dict[int, int] = {}

    def end(request: int, error: Exception | None = None) -> None:
        del running[request]
        writer.finish(PREFIX, 0, last_steps.pop(request), batch_idx=request, error=error)

    with Writer() as writer:
        while True:
            while not (running and orders.empty()):
                match orders.get():
                    case "start", request, prompt, length:
                        running[request] = itertools.islice(greedy_tokens(model, prompt), length)
                        last_steps[request] = 0
                    case "cancel", request if request in running:
                        end(request)
                    case "exit":
                        return
            for request, steps in list(running.items()):
                try:
                    token = next(steps)
                except StopIteration:
                    end(request)
                except Exception as error:
                    end(request, error)
                else:
                    last_steps[request] += 1
                    writer.save(token, request, last_steps[request], PREFIX, rank_id=0)


class Server:
    def __init__(self, orders: Queue[Any]) -> None:
        self._orders, self._numbers = orders, itertools.count()
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))

    async def stream(self, prompt: str, length: int, send: Callable[[str], None]) -> None:
        request = next(self._numbers)
        # A server that was killed may have left files under this number.
        clear(PREFIX, 0, batch_idx=request)
        self._orders.put(("start", request, self._tokenizer.encode(prompt).ids, length))
        with StepReader(PREFIX, batch_idx=request, timeout=TIMEOUT, remove=True) as steps:
            try:
                async for tokens in steps:
                    send(self._tokenizer.decode(tokens.tolist()))
            except asyncio.CancelledError:
                self._orders.put(("cancel", request))
                # Reading on to the marker removes whatever the generator saves meanwhile.
                async for _ in steps:
                    pass
                raise


async def client(server: Server, prompt: str, length: int, hang_up_after: int = 0) -> None:
    pieces: list[str] = []

    def receive(piece: str) -> None:
        pieces.append(piece)
        if len(pieces) == hang_up_after:
            streaming.cancel()

    streaming = asyncio.create_task(server.stream(prompt, length, receive))
    await asyncio.wait([streaming])
    if not streaming.cancelled() and (error := streaming.exception()):
        print(f"failed: {error}")
    else:
        print(
            f"{'cancelled' if streaming.cancelled() else 'finished'}: {prompt + ''.join(pieces)!r}"
        )


async def serve(orders: Queue[Any]) -> None:
    server = Server(orders)
    await asyncio.gather(
        *(client(server, prompt, TOKENS_PER_ANSWER) for prompt in PROMPTS),
        client(server, "The longest story ever told", 1000, hang_up_after=3),
        client(server, "More than the model can take. " * 200, TOKENS_PER_ANSWER),
    )


def main() -> None:
    context = multiprocessing.get_context("spawn")
    orders = context.Queue()
    generator = context.Process(target=generate, args=[orders])
    generator.start()
    try:
        asyncio.run(serve(orders))
    finally:
        orders.put("exit")
        generator.join()
    print(f"files left: {os.listdir(FOLDER)}")


if __name__ == "__main__":
    main()
