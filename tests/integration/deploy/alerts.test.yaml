rule_files: [../../../helm/files/alerts.yaml]
tests:
  - name: the engine dies, then the replica
    interval: 1m
    input_series:
      - {series: 'counterpoint_engine_up{job="counterpoint"}', values: 1x4 0x4 stale}
      - {series: 'up{job="counterpoint"}', values: 1x9 0x4 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: CounterpointEngineDown, exp_alerts: []}
      - &down
        eval_time: 8m
        alertname: CounterpointEngineDown
        exp_alerts:
          - exp_labels: {job: counterpoint, severity: critical}
            exp_annotations:
              summary: A replica's engine has died or hung, or no replica can be scraped. Its log names the cause.
      - {<<: *down, eval_time: 13m}
      - {<<: *down, eval_time: 20m}

  - name: a short steady queue, a growing one, a full one
    interval: 1m
    input_series:
      - {series: 'counterpoint_num_requests_waiting{job="counterpoint"}', values: 10x14 10+10x14 150x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: CounterpointQueueGrowing, exp_alerts: []}
      - &growing
        eval_time: 22m
        alertname: CounterpointQueueGrowing
        exp_alerts:
          - exp_labels: {job: counterpoint, severity: warning}
            exp_annotations:
              summary: Requests arrive faster than they finish. Add replicas, or KV cache if its use is near 100%.
      - {<<: *growing, eval_time: 48m}

  - name: first tokens come quickly, then slowly
    interval: 1m
    input_series:
      - {series: 'counterpoint_time_to_first_token_seconds_bucket{job="counterpoint",le="1"}', values: 0+60x20 1200x20}
      - {series: 'counterpoint_time_to_first_token_seconds_bucket{job="counterpoint",le="10"}', values: 0+60x41}
      - {series: 'counterpoint_time_to_first_token_seconds_bucket{job="counterpoint",le="+Inf"}', values: 0+60x41}
    alert_rule_test:
      - {eval_time: 25m, alertname: CounterpointSlowFirstToken, exp_alerts: []}
      - eval_time: 35m
        alertname: CounterpointSlowFirstToken
        exp_alerts:
          - exp_labels: {job: counterpoint, severity: warning}
            exp_annotations:
              summary: One request in twenty waits over 5 s for its first token. Compare queue time with prefill time.

  - name: a file is broken, then mended
    interval: 1m
    input_series:
      - {series: 'counterpoint_objective_files_broken{job="counterpoint"}', values: 0 1x4 0x4}
    alert_rule_test:
      - eval_time: 4m
        alertname: CounterpointReloadFailed
        exp_alerts:
          - exp_labels: {job: counterpoint, severity: warning}
            exp_annotations:
              summary: An objective file is broken. Its last good version serves, but a new replica would not start.
      - {eval_time: 8m, alertname: CounterpointReloadFailed, exp_alerts: []}
