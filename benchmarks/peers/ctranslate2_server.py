"""CTranslate2 behind a batching server, for greedy `POST /v1/generate` with one input.

It is as fast as we know how to make it. It has seqserve's HTTP stack and tokenizer, but no validation, logs or metrics.
A free worker takes what is waiting, with no timer. A sentence is answered when it ends, not when its batch does.
"""

import argparse
import asyncio
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import uvicorn
from tokenizers import Tokenizer

MAX_NEW_TOKENS = 256  # seqserve's default


class Server:
    def __init__(self, model: Path, tokenizer: Path, workers: int, threads: int, batch: int) -> None:
        sys.modules.update(torch=None, transformers=None)  # only its converters need them
        import ctranslate2

        self._translator = ctranslate2.Translator(
            str(model), compute_type="int8", inter_threads=workers, intra_threads=threads
        )
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._threads = ThreadPoolExecutor(workers)
        self._free = workers
        self._batch = batch
        self._waiting = deque()

    async def __call__(self, scope, receive, send) -> None:
        body = await self._generate(receive) if scope["method"] == "POST" else b"ready"
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})

    async def _generate(self, receive) -> bytes:
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        [text] = msgspec.json.decode(body)["input"]
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((self._tokenizer.encode(text).tokens, answer))
        asyncio.get_running_loop().call_soon(self._dispatch)  # after the requests that arrived with this one
        ids = await answer
        outputs = [{"text": self._tokenizer.decode(ids), "token_ids": ids}]
        return msgspec.json.encode({"outputs": outputs, "usage": {"output_tokens": len(ids)}})

    def _dispatch(self) -> None:
        loop = asyncio.get_running_loop()
        while self._free and self._waiting:
            size = min(self._batch, -(-len(self._waiting) // self._free))  # an even share for each free worker
            self._free -= 1
            batch = [self._waiting.popleft() for _ in range(size)]
            loop.run_in_executor(self._threads, self._translate, batch, loop).add_done_callback(self._finished)

    def _finished(self, work: asyncio.Future) -> None:
        self._free += 1
        self._dispatch()
        work.result()

    def _translate(self, batch, loop) -> None:
        sources, answers = zip(*batch, strict=True)
        outputs = [[] for _ in batch]

        def on_token(step) -> None:
            outputs[step.batch_id].append(step.token_id)
            if step.is_last:
                loop.call_soon_threadsafe(answers[step.batch_id].set_result, outputs[step.batch_id])

        self._translator.translate_batch(
            list(sources), beam_size=1, max_decoding_length=MAX_NEW_TOKENS, return_end_token=True, callback=on_token
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizer", type=Path)
    for name in ("workers", "threads", "batch", "port"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    server = Server(args.model, args.tokenizer, args.workers, args.threads, args.batch)
    uvicorn.run(server, host="127.0.0.1", port=args.port, lifespan="off", log_level="warning", timeout_keep_alive=600)


if __name__ == "__main__":
    main()
