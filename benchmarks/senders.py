"""Ways to send a body that is ready, so that sending it takes the measuring process little time."""

import http.client
import json
import selectors
import socket
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from threading import Timer
from urllib.parse import urlsplit

import grpc

PATIENCE = 4  # seconds after which a sender leaves
HEALTH, INFER = "/grpc.health.v1.Health/Check", "/inference.GRPCInferenceService/ModelInfer"
HEADERS: dict[str, str] = {}  # of every request, such as a key for a server that needs one
Send = Callable[[str, str], object]  # takes the URL and the gRPC address, and gives the outcome


def post(path: str, body: bytes, headers: Mapping[str, str] = {}) -> Send:
    return partial(_post, path, body, headers)


def _post(path: str, body: bytes, headers: Mapping[str, str], url: str, grpc_address: str) -> object:
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        leaving = Timer(PATIENCE, lambda: connection.sock.shutdown(socket.SHUT_RDWR))
        try:
            connection.connect()
            leaving.start()
            connection.request("POST", path, body, {**HEADERS, **headers})
            reply = connection.getresponse()
            while reply.read(1 << 20):
                pass
            return reply.status
        except (OSError, http.client.HTTPException):
            return "left"
        finally:
            leaving.cancel()


def post_json(path: str, body: object) -> Send:
    return post(path, json.dumps(body, ensure_ascii=False).encode(), {"content-type": "application/json"})


def upload(path: str, name: str, content: bytes, **fields: object) -> Send:
    parts = [f'--cut\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{value}\r\n' for n, value in fields.items()]
    parts.append(f'--cut\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n')
    body = b"".join(["".join(parts).encode(), content, b"\r\n--cut--\r\n"])
    return post(path, body, {"content-type": "multipart/form-data; boundary=cut"})


def call(method: str, message: bytes, count: int = 1, compression: grpc.Compression | None = None) -> Send:
    """`count` calls at once, on a connection of their own."""

    def send(url: str, grpc_address: str) -> object:
        options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1, "max_receive_message_length": -1}
        with grpc.insecure_channel(
            grpc_address, [(f"grpc.{n}", v) for n, v in options.items()], compression
        ) as channel:
            calls = [channel.unary_unary(method).future(message, PATIENCE, [*HEADERS.items()]) for _ in range(count)]
            return _summary([each.code().name for each in calls])

    return send


def field(number: int, data: bytes) -> bytes:
    """Bytes or a string as a protobuf message of one field."""
    size = [len(data) >> shift & 127 for shift in range(0, 28, 7)]
    return bytes([number << 3 | 2, *(byte | 128 for byte in size[:-1]), size[-1]]) + data


def slow_posts(url: str, grpc_address: str) -> object:
    parts = urlsplit(url)
    with ExitStack() as stack:
        for _ in range(20):
            connection = stack.enter_context(socket.create_connection((parts.hostname, parts.port), PATIENCE))
            with suppress(OSError):
                connection.sendall(
                    b"POST /languages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n" + bytes(7 << 20)
                )
        time.sleep(1)
    return "left"


def flood(count: int, path: str, body: object, callers: int = 1) -> Send:
    """On each of `count` connections, the same request again as soon as it is answered. The callers share them."""
    data = json.dumps(body).encode()
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % (path.encode(), len(data))

    def send(url: str, grpc_address: str) -> object:
        common = head + "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items()).encode()
        requests = [common + b"X-Forwarded-For: 198.51.100.%d\r\n\r\n" % caller + data for caller in range(callers)]
        parts, statuses = urlsplit(url), ["left"]
        with ExitStack() as stack, selectors.DefaultSelector() as selector:
            for index in range(count):
                connection = stack.enter_context(socket.create_connection((parts.hostname, parts.port), PATIENCE))
                selector.register(connection, selectors.EVENT_READ, requests[index % callers])
            ready, end = list(selector.get_map().values()), time.monotonic() + PATIENCE
            while time.monotonic() < end:
                for key in ready:
                    key.fileobj.sendall(key.data)
                replies = [(key, key.fileobj.recv(1 << 16)) for key, _ in selector.select(0.1)]
                ready = [key for key, reply in replies if reply.startswith(b"HTTP/")]
                statuses += {reply[9:12].decode() for _, reply in replies if reply.startswith(b"HTTP/")}
        return _summary(statuses)

    return send


def at_once(count: int, send: Send) -> Send:
    def together(url: str, grpc_address: str) -> object:
        with ThreadPoolExecutor(count) as threads:
            return _summary(list(threads.map(send, [url] * count, [grpc_address] * count)))

    return together


def from_another(send: Send) -> Send:
    """An HTTP request as a balancer would pass it on from another address."""
    path, body, headers = send.args
    return post(path, body, {**headers, "x-forwarded-for": "192.0.2.1"})


def timed(send: Send, *where: str) -> float:
    began = time.perf_counter()
    assert (status := send(*where)) in (200, "left"), f"the other caller got {status}"
    return time.perf_counter() - began


def _summary(outcomes: list[object]) -> str:
    return ", ".join(sorted({part for each in outcomes for part in str(each).split(", ")}))
