"""OpenTelemetry traces, set by its standard variables. Until `configure` finds them, nothing of it is imported."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Thread
from typing import TYPE_CHECKING, Any

from seqserve.errors import Unavailable
from seqserve.telemetry import logs

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter
    from opentelemetry.trace import Span, Tracer

_SWITCHES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
_LAST_EXPORT = 2.0  # seconds that a stopping server waits for its collector
_SERVERS_FAULTS = ("internal", "unavailable", "deadline_exceeded")

_tracer: "Tracer | None" = None


@contextmanager
def configure() -> Iterator[None]:
    """Trace requests within the block, if the environment asks for it. Raises Unavailable."""
    global _tracer
    exporters = {name.strip() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().split(",")}
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or "none" in exporters
    if is_disabled or not any(map(os.environ.get, _SWITCHES)):
        yield
        return
    try:
        provider = _provider(exporters)
    except ImportError as error:
        raise Unavailable(
            f"OTEL_ variables ask for traces, and {error.name} is missing; install the extra `tracing`."
        ) from None
    _tracer = provider.get_tracer("seqserve")
    try:
        yield
    finally:
        _tracer = None
        (stopping := Thread(target=provider.shutdown, daemon=True)).start()
        stopping.join(_LAST_EXPORT)


def start(headers: Mapping[str, str]) -> "Trace | None":
    """A request's span, in its caller's trace if the headers name one."""
    return Trace(_tracer, headers) if _tracer else None


class Trace:
    def __init__(self, tracer: "Tracer", headers: Mapping[str, str]) -> None:
        from opentelemetry import propagate, trace

        self._tracer = tracer
        self._span = tracer.start_span("request", propagate.extract(headers), trace.SpanKind.SERVER)
        self._is_joined = "traceparent" in headers
        logs.trace_id.set(trace.format_trace_id(self._span.get_span_context().trace_id))

    def phases(self) -> "Phases | None":
        return Phases(self._tracer, self._span) if self._span.is_recording() else None

    def finish(self, is_probe: bool, fields: Mapping[str, Any]) -> None:
        """A probe's span is never ended, and so never sent, unless its caller traces it."""
        from opentelemetry.trace import StatusCode

        if is_probe and not self._is_joined:
            return
        route = str(fields.get("route", "request"))
        self._span.update_name(route)
        self._span.set_attributes({f"seqserve.{name}": value for name, value in fields.items()})
        if "status" in fields:
            self._span.set_attributes({"http.route": route, "http.response.status_code": fields["status"]})
        else:
            self._span.set_attributes({"rpc.system": "grpc", "rpc.method": route.rpartition("/")[2]})
        if fields["code"] in _SERVERS_FAULTS:
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


class Phases:
    """A call's spans, one after another."""

    def __init__(self, tracer: "Tracer", parent: "Span") -> None:
        from opentelemetry.trace import set_span_in_context

        self._tracer, self._context = tracer, set_span_in_context(parent)
        self._span: Span | None = None
        self._entered = 0

    def enter(self, name: str, seconds_ago: float = 0, **attributes: str) -> None:
        self._entered = max(time.time_ns() - int(seconds_ago * 1e9), self._entered)
        if self._span:
            self._span.end(self._entered)
        named = {f"seqserve.{key}": value for key, value in attributes.items()}
        self._span = self._tracer.start_span(name, self._context, attributes=named, start_time=self._entered)

    def end(self, **counts: int) -> None:
        if self._span:
            self._span.set_attributes({f"seqserve.{key}": value for key, value in counts.items()})
            self._span.end()


def _provider(exporters: set[str]) -> "TracerProvider":
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "seqserve"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in exporters:  # each sends from a thread, and drops spans when its queue is full
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    return provider


def _exporter(name: str) -> "SpanExporter":
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if (protocol or "").strip() == "grpc" else "otlp_proto_http"
    for point in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = point.load()()
        return exporter
    raise ImportError(name=f"the exporter {name}")
