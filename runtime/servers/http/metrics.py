"""Prometheus metrics. They are read from the server's counters at each scrape, so a request pays nothing for them."""

from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..service import Service
from .codec import Reply

_LATENCY_BUCKETS = [scale * 10.0**power for power in range(-4, 2) for scale in (1, 2.5, 5)]
_DEVICE_METRICS = (
    (GaugeMetricFamily, "healthy", "healthy", 1, "Whether the device can run steps."),
    (GaugeMetricFamily, "queued_steps", "queued", 1, "Steps waiting for the device."),
    (CounterMetricFamily, "steps", "executed", 1, "Steps that the device has run."),
    (CounterMetricFamily, "busy_seconds", "busy_us", 1e-6, "Time that the device has spent on steps."),
    (CounterMetricFamily, "restarts", "restarts", 1, "Times that the device's process was replaced."),
    (CounterMetricFamily, "fallbacks", "fallbacks", 1, "Steps of the device that were rerun on the CPU."),
)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "nnloop_http_inference_seconds",
            "Time from an HTTP inference's submission to its outcome.",
            ["model"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )

    def scrape(self) -> Reply:
        return Reply(200, generate_latest(self._registry), {"content-type": CONTENT_TYPE_LATEST})

    def collect(self) -> Iterator[Metric]:
        stats = self._service.stats()
        answered = CounterMetricFamily("nnloop_requests", "Executions answered, through any door.", labels=["status"])
        for status, count in {"OK": 0, **stats["requests"]["answered"]}.items():
            answered.add_metric([status], count)
        yield answered
        yield CounterMetricFamily("nnloop_refused", "Messages refused at the door for overload.", stats["refused"])
        yield GaugeMetricFamily("nnloop_active_requests", "Executions queued or running.", stats["requests"]["active"])
        yield GaugeMetricFamily("nnloop_pending_bytes", "Bytes held for clients.", stats["pending_bytes"])
        for name in ("connections", "models", "sessions"):
            yield GaugeMetricFamily(f"nnloop_{name}", f"Open {name}.", stats[name])
        for family, name, key, unit, meaning in _DEVICE_METRICS:
            metric = family(f"nnloop_device_{name}", meaning, labels=["device"])
            for device in stats["devices"]:
                metric.add_metric([device["name"]], device[key] * unit)
            yield metric
