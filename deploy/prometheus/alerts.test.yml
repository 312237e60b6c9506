# promtool test rules alerts.test.yml
# Each case checks ALERTS as a whole, so that an alert which should stay quiet fails it too.
rule_files: [alerts.yml]

tests:
  - name: a healthy replica is quiet through a version swap, one restart and its clients' mistakes
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x20}
      - {series: 'seqserve_model_ready{instance="a", model="m", version="1"}', values: 1x18 stale}
      - {series: 'seqserve_model_ready{instance="a", model="m", version="2"}', values: _x17 0 0 1 1}
      - {series: 'seqserve_worker_restarts_total{instance="a", model="m"}', values: 0x15 1x4}
      - {series: 'seqserve_requests_total{model="m", code="ok"}', values: 0+100x20}
      - {series: 'seqserve_requests_total{model="m", code="invalid_request"}', values: 0+100x20}
      - {series: 'seqserve_queue_duration_seconds_bucket{model="m", le="1.0"}', values: 0+99x20}
      - {series: 'seqserve_queue_duration_seconds_bucket{model="m", le="10.0"}', values: 0+100x20}
      - {series: 'seqserve_queue_duration_seconds_bucket{model="m", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 18m}
      - {expr: *firing, eval_time: 20m}

  - name: one replica stops answering, then all leave discovery
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x10 stale}
      - {series: 'up{job="seqserve", instance="b"}', values: 1 0x9 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="SeqserveReplicaDown"}', value: 1}]}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="SeqserveDown"}', value: 1}]}

  - name: one model never loads, and another's new version is broken
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x20}
      - {series: 'seqserve_model_ready{instance="a", model="lost", version="1"}', values: 0x20}
      - {series: 'seqserve_model_ready{instance="a", model="m", version="1"}', values: 1x20}
      - {series: 'seqserve_model_ready{instance="a", model="m", version="2"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="SeqserveModelUnavailable"}', value: 1}
          - {labels: '{alertname="SeqserveVersionFailed"}', value: 1}
    alert_rule_test:
      - alertname: SeqserveVersionFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: m, version: "2"}
            exp_annotations: {summary: "Version 2 of m has not loaded, so another one still serves."}

  - name: workers crash and requests fail
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x20}
      - {series: 'seqserve_worker_restarts_total{instance="a", model="m"}', values: 0+1x20}
      - {series: 'seqserve_requests_total{model="m", code="ok"}', values: 0+95x20}
      - {series: 'seqserve_requests_total{model="m", code="internal"}', values: 0+5x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SeqserveErrors"}', value: 1}
          - {labels: '{alertname="SeqserveWorkersRestarting"}', value: 1}

  - name: more work comes than the replicas can do
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x20}
      - {series: 'seqserve_requests_total{model="m", code="ok"}', values: 0+80x20}
      - {series: 'seqserve_requests_total{model="m", code="overloaded"}', values: 0+20x20}
      - {series: 'seqserve_queue_duration_seconds_bucket{model="m", le="1.0"}', values: 0+10x20}
      - {series: 'seqserve_queue_duration_seconds_bucket{model="m", le="10.0"}', values: 0+80x20}
      - {series: 'seqserve_queue_duration_seconds_bucket{model="m", le="+Inf"}', values: 0+80x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SeqserveOverloaded"}', value: 1}
          - {labels: '{alertname="SeqserveSlowQueue"}', value: 1}

  - name: a fleet is too large for its memory, and no text comes twice
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x80}
      - {series: 'seqserve_model_loads_total{instance="a", model="m", outcome="failed"}', values: 0+1x80}
      - {series: 'seqserve_model_evictions_total{instance="a", model="m", reason="memory"}', values: 0+20x80}
      - {series: 'seqserve_result_cache_hits_total{instance="a", model="m"}', values: 0x80}
      - {series: 'seqserve_result_cache_misses_total{instance="a", model="m"}', values: 0+500x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="SeqserveCacheUseless"}', value: 1}
          - {labels: '{alertname="SeqserveEvicting"}', value: 1}
          - {labels: '{alertname="SeqserveLoadsFailing"}', value: 1}

  - name: the bucket is away for a minute, and later for good
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x20}
      - {series: 'seqserve_store_reachable{instance="a"}', values: 1 0 1x5 0x12}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="SeqserveStoreAway"}', value: 1}]}

  - name: the gate holds a version back
    interval: 1m
    input_series:
      - {series: 'up{job="seqserve", instance="a"}', values: 1x5}
      - {series: 'seqserve_version_held_back{instance="a", model="m", version="1"}', values: 0x5}
      - {series: 'seqserve_version_held_back{instance="a", model="m", version="2"}', values: 0 0 1x3}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="SeqserveVersionHeldBack"}', value: 1}]}
