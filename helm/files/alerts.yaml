groups:
  - name: counterpoint
    rules:
      - alert: CounterpointEngineDown
        expr: counterpoint_engine_up{job="counterpoint"} == 0 or up{job="counterpoint"} == 0 or absent(up{job="counterpoint"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica's engine has died or hung, or no replica can be scraped. Its log names the cause.
      - alert: CounterpointQueueGrowing
        # A queue that stays long counts too: once it is full, it cannot grow.
        expr: >-
          (counterpoint_num_requests_waiting{job="counterpoint"} > 8
          and deriv(counterpoint_num_requests_waiting{job="counterpoint"}[5m]) > 0)
          or min_over_time(counterpoint_num_requests_waiting{job="counterpoint"}[5m]) > 64
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests arrive faster than they finish. Add replicas, or KV cache if its use is near 100%.
      - alert: CounterpointSlowFirstToken
        expr: >-
          histogram_quantile(0.95, sum by (job, namespace, le)
          (rate(counterpoint_time_to_first_token_seconds_bucket{job="counterpoint"}[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits over 5 s for its first token. Compare queue time with prefill time.
      - alert: CounterpointReloadFailed
        expr: counterpoint_objective_files_broken{job="counterpoint"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An objective file is broken. Its last good version serves, but a new replica would not start.
