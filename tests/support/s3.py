"""SeaweedFS's S3 server on loopback, behind a relay that can be cut."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from benchmarks.balancer import free_ports, running
from tests.support.server import wait_for

KEY, SECRET = "dummy-key", "dummy-secret"


def variables(port):
    """Fixed keys, so that the client has no reason to ask a metadata service, and none that it could ask."""
    endpoint = f"http://127.0.0.1:{port}"
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    } | dict.fromkeys(("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT"), endpoint)


class Relay:
    """While `is_cut`, it closes every connection, as a balancer with no server behind it does."""

    def __init__(self, listener, target):
        self.is_cut = False
        self.env = variables(listener.getsockname()[1])
        threading.Thread(target=self._accept, args=(listener, target), daemon=True).start()

    def _accept(self, listener, target):
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", target))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while (data := source.recv(1 << 20)) and not self.is_cut:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def s3_server(folder):
    """A `Relay` to a server that has the empty bucket `models`."""
    from obstore.store import S3Store

    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = """weed -logdir=. server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
        -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=32 -filer.localSocket=filer.sock
        -s3 -s3.config=s3.json -s3.localSocket=s3.sock -s3.port.iceberg=0"""
    flags = [f"-{name}={port}" for name, port in ports.items()]
    client = S3Store(
        "models",
        endpoint=f"http://127.0.0.1:{ports['s3.port']}",
        access_key_id=KEY,
        secret_access_key=SECRET,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )

    def is_up():
        with suppress(Exception):
            return client.put("first", b"An administrator's first object creates its bucket." * 100)

    with (
        running([*command.split(), *flags], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        wait_for(is_up, "the S3 server", 60)
        yield Relay(listener, ports["s3.port"])
