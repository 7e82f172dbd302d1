"""Structured logs on standard error, and spans where the standard `OTEL_` variables say."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from detector.errors import UsageError
from ops.settings import LogSettings

# They log each reconnection at length, and we report the outage ourselves.
_NOISY = ("aiokafka", "faust", "mode", "milvus_lite", "huggingface_hub", "stream.consumer.faust_overrides")


class _CurrentStderr(logging.Handler):
    """A progress bar swaps `sys.stderr` while it runs, so that lines print above it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def configure(settings: LogSettings, service: bool = False) -> None:
    as_json = settings.format == "json" or (settings.format == "auto" and service and not sys.stderr.isatty())
    stamps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        _add_trace,
        structlog.processors.TimeStamper(fmt="iso" if as_json else "%H:%M:%S"),
    ]
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    # Plain tracebacks: the rich ones print local variables, which hold posts and secrets.
    renderer = (
        structlog.processors.JSONRenderer() if as_json else structlog.dev.ConsoleRenderer(colors=False, pad_event_to=0)
    )
    handler = _CurrentStderr()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamps,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                renderer,
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    debugging = settings.level == "debug"
    for name in (*_NOISY, "py.warnings"):
        logging.getLogger(name).setLevel(logging.INFO if debugging else logging.CRITICAL)
    for name in ("detector", "kb_sync", "stream", "ops"):
        logging.getLogger(name).setLevel(settings.level.upper())


@contextmanager
def exporting() -> Iterator[None]:
    names = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_variable("ENDPOINT") else "none")
    if not (exporters := {each.strip().lower() for each in names.split(",")} - {"none"}):
        yield
        return
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "patmd"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def _add_trace(_logger: object, _level: str, event: dict[str, Any]) -> dict[str, Any]:
    span = trace.get_current_span().get_span_context()
    return event | {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"} if span.is_valid else event


def _otlp_variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr)
    if name != "otlp":
        raise UsageError(f"OTEL_TRACES_EXPORTER names {name!r}: use otlp, console or none")
    if _otlp_variable("PROTOCOL") == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
