"""Clients that keep asking one address for known answers, over HTTP, gRPC and the streams of both."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
import httpx

from seqserve.v1 import inference_pb2 as pb
from seqserve.v1.inference_pb2_grpc import InferenceStub

WAYS = ("http", "http_stream", "grpc", "grpc_stream")
TIMEOUT = 120


@dataclass(frozen=True)
class Question:
    text: str
    num_beams: int = 1
    model: str | None = None

    @property
    def fields(self) -> dict:
        return {"input": [self.text], "num_beams": self.num_beams, "max_new_tokens": 128, "model": self.model}


class Client:
    """One kept-alive connection for each protocol, and no retries. Each way gives the version and its text."""

    def __init__(self, url: str, grpc_address: str, key: str = "ordinary") -> None:
        # On a server with no keys, this tells these clients from others.
        self._headers = [("authorization", f"Bearer {key}")]
        self._http = httpx.Client(base_url=url, headers=self._headers, timeout=TIMEOUT, trust_env=False)
        options = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(grpc_address, options)
        self._stub = InferenceStub(self._channel)

    def close(self) -> None:
        self._http.close()
        self._channel.close()

    def http(self, question: Question) -> tuple[str, str]:
        reply = self._http.post("/v1/generate", json=question.fields).raise_for_status().json()
        return reply["version"], reply["outputs"][0]["text"]

    def http_stream(self, question: Question) -> tuple[str, str]:
        lines = self._http.post("/v1/generate", json=question.fields | {"stream": True}).raise_for_status().text
        *deltas, result = (json.loads(line[5:]) for line in lines.split("\n") if line.startswith("data:"))
        assert "error" not in result, result
        assert "".join(delta["text"] for delta in deltas) == result["outputs"][0]["text"], "the deltas do not add up"
        return result["version"], result["outputs"][0]["text"]

    def grpc(self, question: Question) -> tuple[str, str]:
        reply = self._stub.Generate(pb.GenerateRequest(**question.fields), TIMEOUT, self._headers)
        return reply.version, reply.outputs[0].text

    def grpc_stream(self, question: Question) -> tuple[str, str]:
        *events, last = self._stub.GenerateStream(pb.GenerateRequest(**question.fields), TIMEOUT, self._headers)
        assert "".join(event.delta.text for event in events) == last.result.outputs[0].text, "the deltas do not add up"
        return last.result.version, last.result.outputs[0].text


@dataclass
class Tally:
    right: list[tuple[str, str, float]] = field(default_factory=list)  # way, version, seconds
    wrong: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    over_quota: list[int] = field(default_factory=list)  # each refusal's Retry-After

    def by_way(self) -> Counter[str]:
        return Counter(way for way, _, _ in self.right)


def _quota_wait(error: Exception) -> int:
    """The Retry-After of a refusal for a quota, or 0 for any other error."""
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 429:
        message, headers = error.response.text, error.response.headers
    elif isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        message, headers = error.details(), dict(error.trailing_metadata())
    else:
        return 0
    return int(headers.get("retry-after", 0)) if "quota" in message else 0


@contextmanager
def traffic(
    url: str,
    grpc_address: str,
    questions: Sequence[Question],
    answers: Callable[[str], Mapping[Question, str]],
    clients: int = len(WAYS),
    key: str = "ordinary",
) -> Iterator[Tally]:
    """Ask until the block ends, and judge each reply by the `answers` of the version that gave it."""
    tally, stop = Tally(), threading.Event()

    def keep_asking(number: int) -> None:
        way, choose, client = WAYS[number % len(WAYS)], random.Random(number).choice, Client(url, grpc_address, key)
        while not stop.is_set():
            question, began = choose(questions), time.monotonic()
            try:
                version, text = getattr(client, way)(question)
            except Exception as error:  # whatever the cause, this request got no answer
                if seconds := _quota_wait(error):
                    tally.over_quota.append(seconds)
                else:
                    when = f"at {time.strftime('%X')}, after {time.monotonic() - began:.1f} s"
                    body = getattr(getattr(error, "response", None), "text", "")
                    tally.lost.append(f"{way} {when}: {error!r} {body}")
                stop.wait(0.1)  # less than any Retry-After, as a careless client would
                continue
            if text == answers(version)[question]:
                tally.right.append((way, version, time.monotonic() - began))
            else:
                tally.wrong.append(f"{way}, version {version}: {question} gave {text!r}")
        client.close()

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(keep_asking, number) for number in range(clients)]
        try:
            yield tally
        finally:
            stop.set()
        for each in running:
            each.result()
