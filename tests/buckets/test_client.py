"""The real client against a stand-in for S3 on loopback, which answers as Amazon's documentation describes."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from seqserve.buckets import outlines
from seqserve.buckets.client import Bucket, BucketError
from seqserve.buckets.mirror import Mirror
from seqserve.contracts.addresses import locate
from seqserve.telemetry import logs
from tests.support import s3


class Listing(BaseHTTPRequestHandler):
    """Two keys on each page. While the server `is_busy`, every other request is told to slow down."""

    def do_GET(self):
        self.server.requests += 1
        query = {name: value for name, [value] in parse_qs(urlsplit(self.path).query).items()}
        keys = sorted(key for key in self.server.keys if key.startswith(query.get("prefix", "")))
        start = int(query.get("continuation-token", 0))
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{start + 2}</NextContinuationToken>"
        facts = '<Size>1</Size><ETag>"1"</ETag><LastModified>2020-01-01T00:00:00Z</LastModified>'
        items = "".join(f"<Contents><Key>{key}</Key>{facts}</Contents>" for key in keys[start : start + 2])
        status, body = 200, f"<ListBucketResult>{items}{more * (start + 2 < len(keys))}</ListBucketResult>"
        if self.server.is_busy and self.server.requests % 2:
            status, body = 503, "<Error><Code>SlowDown</Code></Error>"
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Listing) as server:
        server.requests, server.is_busy = 0, False
        for name, value in s3.variables(server.server_port).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_listing_follows_its_pages_and_repeats_what_is_refused(server):
    server.is_busy = True
    server.keys = ["live/a/1/model.onnx", "live/b/1/model.onnx", "live/c/model.yaml"]
    assert [f"live/{each.key}" for each in Bucket(locate("s3://models/live")).objects()] == server.keys


def test_keys_that_cannot_be_paths_are_named_once_and_the_rest_is_mirrored(server, tmp_path, monkeypatch):
    logged, odd = [], ["../outside", "/a/1/model.onnx", "a//2/model.onnx", "b/1/../../../outside", "b/Icon\t"]
    monkeypatch.setattr(logs, "log", lambda level, event, **fields: logged.append((event, fields.get("keys"))))
    monkeypatch.setattr(outlines, "_SETTLE_S", 0)
    server.keys = [
        "live/a/1/",
        "live/a/1/model.onnx",
        "live/b/1/model.onnx",
        "live/b/.DS_Store",
        "lively/c/1/x",
    ]
    with closing(Mirror(locate("s3://models/live"), tmp_path, 1 << 20)) as mirror:
        before = mirror.scan({}, lambda _: None)
        server.keys += [f"live/{key}" for key in odd]
        assert [mirror.scan({}, lambda _: None) for _ in range(2)] == [before, before]
        assert (list(before), mirror.is_reachable, logged) == (["a", "b"], True, [("objects skipped", odd)])
    assert not list(tmp_path.rglob("outside"))


def test_without_keys_the_metadata_service_is_not_asked_where_that_is_forbidden(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(BucketError, match="set AWS_ACCESS_KEY_ID"):
        Bucket(locate("s3://models/live"))
    assert server.requests == 0
