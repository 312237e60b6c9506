"""How the listeners fail to start, and how they stop."""

import socket
from contextlib import ExitStack, closing

import grpc
import psutil
import pytest
import tritonclient.grpc as triton_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import warm
from tests.support.server import serve, wait_for


@pytest.mark.parametrize("fault", ["--grpc-port", "--tls-cert"])
def test_a_taken_port_or_a_bad_certificate_is_one_clear_line(server, tmp_path, fault):
    (tmp_path / "not.pem").write_text("not a certificate")
    flags, words = {
        "--grpc-port": ([server.grpc_address.rpartition(":")[2]], "Address already in use. Choose another --grpc-port"),
        "--tls-cert": ([tmp_path / "not.pem", "--tls-key", tmp_path / "not.pem"], "Give a PEM certificate"),
    }[fault]
    command = ["serve", "--store", tmp_path, "--log-level", "error", fault, *flags]
    free_ports = {"SEQSERVE_HTTP_PORT": "0", "SEQSERVE_GRPC_PORT": "0"}
    result = warm.run(*command, **free_ports)
    [line] = result.stderr.splitlines()
    assert (result.returncode, words in line) == (1, True)


def test_watchers_and_idle_streams_are_told_of_a_stop_and_do_not_hold_it_up(small_store):
    errors = []
    with (
        serve(small_store, "--drain-timeout", "200") as server,
        grpc.insecure_channel(server.grpc_address) as channel,
        closing(triton_grpc.InferenceServerClient(server.grpc_address)) as triton,
    ):
        triton.start_stream(lambda result, error: errors.append(error))
        triton.async_stream_infer("absent", [])
        wait_for(lambda: errors)
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        server.process.terminate()
        assert [reply.status for reply in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
        assert server.process.wait(60) == 0
        assert "The server is stopping" in str(wait_for(lambda: errors[1:])[0])


def test_connections_wait_while_the_server_has_no_files_left_and_are_then_served(small_store):
    with serve(small_store) as server, ExitStack() as crowd:
        process, address = psutil.Process(server.process.pid), (server.http.base_url.host, server.http.base_url.port)
        process.rlimit(psutil.RLIMIT_NOFILE, (limit := process.num_fds() + 20, limit))
        for _ in range(60):
            crowd.enter_context(socket.create_connection(address, 60))
        wait_for(lambda: process.num_fds() == limit)
        with socket.create_connection(address, 60) as last:
            last.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
            crowd.close()
            assert last.recv(12) == b"HTTP/1.1 200"
