"""Prometheus metrics, under vLLM's names. No label takes its value from a client."""

import time
from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from counterpoint.engine.messages import Load
from counterpoint.job import Delta, FinishReason, Job

_PREFIX = "counterpoint_"
_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.06, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)


class _EngineCollector(Collector):
    def __init__(self, load: Callable[[], Load]) -> None:
        self._load = load

    def collect(self) -> Iterator[Metric]:
        running, waiting, cache_usage, totals = self._load()
        yield GaugeMetricFamily(_PREFIX + "num_requests_running", "Requests that hold KV pages.", running)
        yield GaugeMetricFamily(_PREFIX + "num_requests_waiting", "Requests in the queue.", waiting)
        yield GaugeMetricFamily(_PREFIX + "kv_cache_usage_perc", "Share of KV pages in use, from 0 to 1.", cache_usage)
        yield CounterMetricFamily(_PREFIX + "num_preemptions", "Requests sent back to the queue.", totals.preemptions)
        yield CounterMetricFamily(
            _PREFIX + "prefix_cache_queries", "Prompt tokens of all contexts.", totals.prefix_queries
        )
        yield CounterMetricFamily(_PREFIX + "prefix_cache_hits", "Those found in the cache.", totals.prefix_hits)


class Metrics:
    def __init__(self, load: Callable[[], Load]) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_EngineCollector(load))
        ProcessCollector(registry=self.registry)
        self.prompt_tokens = self._counter("prompt_tokens", "Prompt tokens, counted once a request.")
        self.generation_tokens = self._counter("generation_tokens", "Tokens generated.")
        self.successes = self._counter("request_success", "Finished choices.", "finished_reason")
        self.first_token = self._histogram(
            "time_to_first_token_seconds", "From a request's arrival to its first token."
        )
        self.between_tokens = self._histogram("inter_token_latency_seconds", "Between two tokens of a choice.")
        self.end_to_end = self._histogram("e2e_request_latency_seconds", "From a request's arrival to its last token.")
        self.failures = self._counter("request_failure", "Requests that were refused or failed.", "status")
        self.reload_failures = self._counter("objective_reload_failures", "Edits to objective files that were refused.")
        self.broken_files = Gauge(_PREFIX + "objective_files_broken", "Those still unmended.", registry=self.registry)
        for reason in get_args(FinishReason):
            self.successes.labels(reason)
        for status in (400, 401, 403, 404, 405, 408, 409, 412, 413, 429, 500, 503):
            self.failures.labels(status)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, description, labels, registry=self.registry)

    def _histogram(self, name: str, description: str) -> Histogram:
        return Histogram(_PREFIX + name, description, buckets=_SECONDS, registry=self.registry)


class RequestTimer:
    """Records one request's deltas as they arrive."""

    def __init__(self, metrics: Metrics, job: Job, began: float) -> None:
        self._metrics, self._job, self._began = metrics, job, began
        self._latest: dict[int, float] = {}
        self._unfinished = job.n

    def observe(self, delta: Delta) -> None:
        metrics, now = self._metrics, time.monotonic()
        if not self._latest:
            metrics.first_token.observe(now - self._began)
            metrics.prompt_tokens.inc(len(self._job.conversation))
        elif delta.choice in self._latest:
            metrics.between_tokens.observe(now - self._latest[delta.choice])
        self._latest[delta.choice] = now
        metrics.generation_tokens.inc()
        if delta.finish_reason:
            metrics.successes.labels(delta.finish_reason).inc()
            self._unfinished -= 1
            if not self._unfinished:
                metrics.end_to_end.observe(now - self._began)
