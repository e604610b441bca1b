"""Prometheus metrics, under vLLM's names. No label takes its value from a client: objectives are the operator's."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    Summary,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from counterpoint.engine.process.supervisor import Supervisor
from counterpoint.objectives.registry import Registry
from counterpoint.protocol.events import Delta, FinishReason
from counterpoint.protocol.job import Job

_PREFIX = "counterpoint_"
_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.06, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)
_TOKENS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)
_CONTEXTS = (1, 2, 4, 6, 8, 12, 16, 32, 64, 128)
_INLINE = "(inline)"


class _RegistryCollector(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        refused, broken = self._registry.problems_seen, len(self._registry.problems)
        yield CounterMetricFamily(_PREFIX + "objective_reload_failures", "Refused edits to objective files.", refused)
        yield GaugeMetricFamily(_PREFIX + "objective_files_broken", "Those still unmended.", broken)


class _EngineCollector(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        running, waiting, cache_usage, totals = self._supervisor.engine.load
        is_up, restarts = not self._supervisor.outage, self._supervisor.restarts
        yield GaugeMetricFamily(_PREFIX + "engine_up", "0 while a dead or hung engine is being restarted.", is_up)
        yield CounterMetricFamily(_PREFIX + "engine_restarts", "Attempts to restart the engine.", restarts)
        yield GaugeMetricFamily(_PREFIX + "num_requests_running", "Requests that hold KV pages.", running)
        yield GaugeMetricFamily(_PREFIX + "num_requests_waiting", "Requests in the queue.", waiting)
        yield GaugeMetricFamily(_PREFIX + "kv_cache_usage_perc", "Share of KV pages in use, from 0 to 1.", cache_usage)
        yield CounterMetricFamily(_PREFIX + "num_preemptions", "Requests sent back to the queue.", totals.preemptions)
        yield CounterMetricFamily(
            _PREFIX + "prefix_cache_queries", "Prompt tokens of all contexts.", totals.prefix_queries
        )
        yield CounterMetricFamily(_PREFIX + "prefix_cache_hits", "Those found in the cache.", totals.prefix_hits)


class Metrics:
    def __init__(self, supervisor: Supervisor, objectives: Registry) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(_EngineCollector(supervisor))
        self.registry.register(_RegistryCollector(objectives))
        ProcessCollector(registry=self.registry)
        self.prompt_tokens = self._counter("prompt_tokens", "Prompt tokens, counted once a request.")
        self.generation_tokens = self._counter("generation_tokens", "Tokens generated.")
        self.successes = self._counter("request_success", "Finished choices.", "finished_reason")
        self.first_token = self._histogram(
            "time_to_first_token_seconds", "From a request's arrival to its first token."
        )
        self.between_tokens = self._histogram("inter_token_latency_seconds", "Between two tokens of a choice.")
        self.end_to_end = self._histogram("e2e_request_latency_seconds", "From a request's arrival to its last token.")
        self.queue = self._histogram("request_queue_time_seconds", "From a request's arrival to its admission.")
        self.prefill = self._histogram("request_prefill_time_seconds", "From its admission to its first token.")
        self.decode = self._histogram("request_decode_time_seconds", "From its first token to its last.")
        self.inference = self._histogram("request_inference_time_seconds", "From its admission to its last token.")
        self.per_token = self._histogram("request_time_per_output_token_seconds", "Its mean time between tokens.")
        self.prompt_length = self._histogram("request_prompt_tokens", "A request's prompt tokens.", _TOKENS)
        self.reply_length = self._histogram("request_generation_tokens", "Its generated tokens.", _TOKENS)
        self.contexts = self._histogram("request_contexts", "The contexts that it runs, over all choices.", _CONTEXTS)
        self.weights = Summary(
            _PREFIX + "request_objective_weight", "An objective's share.", ["objective"], registry=self.registry
        )
        self.guarded = self._counter("request_guarded", "Requests whose balance the guard set aside.")
        self.failures = self._counter("request_failure", "Requests that were refused or failed.", "status")
        for reason in get_args(FinishReason):
            self.successes.labels(reason)
        for status in (400, 401, 403, 404, 405, 408, 409, 412, 413, 415, 429, 500, 503):
            self.failures.labels(status)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, description, labels, registry=self.registry)

    def _histogram(self, name: str, description: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
        return Histogram(_PREFIX + name, description, buckets=buckets, registry=self.registry)


class RequestTimer:
    """Records one request's deltas as they arrive."""

    def __init__(self, metrics: Metrics, job: Job, began: float, registered: Collection[str]) -> None:
        self._metrics, self._job = metrics, job
        self._began = self._admitted = self._first = began
        self._latest: dict[int, float] = {}
        self._unfinished, self._tokens = job.n, 0
        metrics.contexts.observe(len(job.prompts) * job.n)
        for name, weight in zip(job.contrast.names, job.contrast.weights, strict=False):
            metrics.weights.labels(name if name in registered else _INLINE).observe(weight)

    def observe(self, delta: Delta) -> None:
        metrics, now = self._metrics, time.monotonic()
        if delta.admission:
            self._admitted, self._first = delta.admission.time, now
            self._observe_start()
            metrics.guarded.inc(delta.guarded)
        elif delta.choice in self._latest:
            metrics.between_tokens.observe(now - self._latest[delta.choice])
        self._latest[delta.choice] = now
        self._tokens += 1
        metrics.generation_tokens.inc()
        if delta.finish_reason:
            metrics.successes.labels(delta.finish_reason).inc()
            self._unfinished -= 1
            if not self._unfinished:
                self._observe_end(now)

    def _observe_start(self) -> None:
        metrics = self._metrics
        metrics.first_token.observe(self._first - self._began)
        metrics.queue.observe(self._admitted - self._began)
        metrics.prefill.observe(self._first - self._admitted)
        metrics.prompt_tokens.inc(len(self._job.conversation))
        metrics.prompt_length.observe(len(self._job.conversation))

    def _observe_end(self, now: float) -> None:
        metrics = self._metrics
        metrics.end_to_end.observe(now - self._began)
        metrics.inference.observe(now - self._admitted)
        metrics.decode.observe(now - self._first)
        metrics.reply_length.observe(self._tokens)
        if gaps := self._tokens / self._job.n - 1:
            metrics.per_token.observe((now - self._first) / gaps)
