"""Spans reach a collector by OTLP, inside the caller's trace."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server

from benchmarks.balancer import free_ports
from seqserve.v1.inference_pb2 import GenerateRequest
from seqserve.v1.inference_pb2_grpc import InferenceStub
from tests.support.checkpoints import add_model
from tests.support.server import serve, wait_for

SECRET = "The house is wonderful."
PARENT = "00f067aa0ba902b7"


@contextmanager
def http_collector(exports):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            exports.append(
                otlp.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.05], daemon=True).start()
        yield collector.server_port
        collector.shutdown()


@contextmanager
def grpc_collector(exports):
    class Service:
        def Export(self, request, context):
            exports.append(request)
            return otlp.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    add_TraceServiceServicer_to_server(Service(), collector)
    port = collector.add_insecure_port("127.0.0.1:0")
    collector.start()
    yield port
    collector.stop(0)


def variables(port, protocol="http/protobuf"):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "no_proxy": "127.0.0.1",
    }


@pytest.mark.parametrize(
    ("protocol", "collector", "frontends"), [("http/protobuf", http_collector, "2"), ("grpc", grpc_collector, "1")]
)
def test_a_request_joins_its_caller_s_trace_and_no_text_does(tmp_path, protocol, collector, frontends):
    add_model(tmp_path, "t5", "text")
    exports, over_http, over_grpc = [], "1" * 32, "2" * 32

    def spans(trace_id):
        every = (span for each in exports for scope in each.resource_spans[0].scope_spans for span in scope.spans)
        found = sorted(
            (span for span in every if span.trace_id.hex() == trace_id), key=lambda span: span.start_time_unix_nano
        )
        return found if any(span.parent_span_id.hex() == PARENT for span in found) else None

    with (
        collector(exports) as port,
        serve(tmp_path, "--load", "on_demand", "--frontends", frontends, env=variables(port, protocol)) as server,
    ):
        body = {"text": SECRET, "target": "de", "checks": "off"}
        server.http.post("/v1/translate?q=house", json=body, headers={"traceparent": f"00-{over_http}-{PARENT}-01"})
        with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
            metadata = [("traceparent", f"00-{over_grpc}-{PARENT}-01")]
            InferenceStub(channel).Generate(GenerateRequest(input=[SECRET]), metadata=metadata)
        cold, warm = wait_for(lambda: spans(over_http)), wait_for(lambda: spans(over_grpc))
        wait_for(lambda: sorted(line["trace_id"] for line in server.events("request")) == [over_http, over_grpc])
    assert [span.name for span in cold] == ["/v1/translate", "load", "prepare", "wait", "decode"]
    assert [span.name for span in warm] == ["/seqserve.v1.Inference/Generate", "prepare", "wait", "decode"]
    assert {span.parent_span_id for span in cold[1:]} == {cold[0].span_id}
    assert "house" not in str(exports)
    assert 'string_value: "seqserve"' in str(exports[0].resource_spans[0].resource)


def test_a_collector_that_is_down_fails_no_request_and_no_stop(tmp_path):
    add_model(tmp_path, "t5", "text")
    with serve(tmp_path, env=variables(*free_ports(1))) as server:
        statuses = {
            server.http.post("/v1/generate", json={"input": "Hi", "max_new_tokens": 1}).status_code for _ in range(50)
        }
        server.process.terminate()
        assert (statuses, server.process.wait(60)) == ({200}, 0)
