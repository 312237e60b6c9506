"""The real client against a stand-in for S3 on loopback, which answers as Amazon's documentation describes."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from seqserve.buckets.client import Bucket, BucketError
from seqserve.contracts.addresses import locate
from tests.support import s3


class Listing(BaseHTTPRequestHandler):
    """One key on each page, and every other request is told to slow down."""

    def do_GET(self):
        self.server.requests += 1
        page = int(parse_qs(urlsplit(self.path).query).get("continuation-token", ["0"])[0])
        more = f"<NextContinuationToken>{page + 1}</NextContinuationToken>" * (page + 1 < len(self.server.keys))
        item = f"<Key>{self.server.keys[page]}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        status, body = 200, f"<ListBucketResult><Contents>{item}</Contents>{more}</ListBucketResult>"
        if self.server.requests % 2:
            status, body = 503, "<Error><Code>SlowDown</Code></Error>"
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Listing) as server:
        server.requests = 0
        for name, value in s3.variables(server.server_port).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_listing_follows_its_pages_and_repeats_what_is_refused(server):
    server.keys = ["live/a/1/model.onnx", "live/b/1/model.onnx", "live/c/model.yaml"]
    assert [f"live/{each.key}" for each in Bucket(locate("s3://models/live")).objects()] == server.keys


def test_a_name_that_leads_out_of_its_folder_is_reported(server):
    server.keys = ["live/a/1/../../../../outside"]
    with pytest.raises(BucketError, match="outside"):
        Bucket(locate("s3://models/live")).objects()


def test_without_keys_the_metadata_service_is_not_asked_where_that_is_forbidden(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(BucketError, match="set AWS_ACCESS_KEY_ID"):
        Bucket(locate("s3://models/live"))
    assert server.requests == 0
