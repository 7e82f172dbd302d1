import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.platform import ROOT
from tests.support.ports import free_port

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def collected(monkeypatch):
    """The spans that workers export, by the standard variable, to a collector on loopback."""
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield spans
        server.shutdown()


def test_one_trace_runs_through_every_stage_and_every_watched_metric_exists(platform, collected):
    port = free_port()
    worker = platform.worker(http__port=port)
    platform.send("posts", {"id": "first", "text": "nasty SECRET"}, b"junk")
    platform.send("reviews", {"post_id": "first", "label": "benign"})
    platform.until(lambda: "pattern written" in worker.log())
    post = {"id": "traced", "text": "another SECRET", "image": "data:image/png;base64,AAAA"}
    platform.send("posts", post, headers=[("traceparent", f"00-{TRACE}-00f067aa0ba902b7-01".encode())])
    platform.verdict("traced")
    assert dict(platform.records("verdicts")[-1].headers)["traceparent"].split(b"-")[1].decode() == TRACE

    def scraped():
        families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text)
        return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}

    platform.until(lambda: ("patmd_consumer_lag", platform.topics["posts"]) in scraped())
    samples = scraped()
    assert samples["patmd_reviews_total", "overturned", "hateful"] == 1
    assert samples["patmd_dead_letters_total", platform.topics["posts"]] == 1
    tokens = [
        value for (name, *labels), value in samples.items() if name == "patmd_step_tokens_total" and "prompt" in labels
    ]
    assert sum(tokens) == 100 * len(platform.model.calls)
    folder = ROOT / "ops/monitoring"
    queries = [
        target["expr"]
        for panel in json.loads((folder / "dashboard.json").read_text())["panels"]
        for target in panel["targets"]
    ]
    queries += [rule["expr"] for rule in yaml.safe_load((folder / "alerts.yml").read_text())["groups"][0]["rules"]]
    named = set(re.findall(r"\b(?:patmd|process)_\w+", " ".join(queries)))
    assert len(named) > 9 and named <= {name for name, *_ in samples}

    worker.terminate()
    assert worker.wait(60) == 0
    stages = {span.name for span in collected if span.trace_id.hex() == TRACE}
    assert stages == {
        "decode",
        "post",
        "media",
        "precedent",
        "evidence",
        "embed",
        "retrieve",
        "words",
        "rerank",
        "judge",
        "store",
        "publish",
    }
    assert any(line.get("trace_id") == TRACE for line in map(json.loads, worker.log().splitlines()))
    assert "SECRET" not in worker.log() + str(collected)
