# alerts.test.yml shows what makes each of these fire.
groups:
  - name: seqserve
    rules:
      # A stopped replica leaves service discovery, so `up == 0` alone would miss the loss of all of them.
      - alert: SeqserveDown
        expr: absent(up{job="seqserve"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.

      - alert: SeqserveReplicaDown
        expr: up{job="seqserve"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SeqserveModelUnavailable
        expr: max by (instance, model) (seqserve_model_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No version of {{ $labels.model }} is ready on {{ $labels.instance }}. GET /v1/models says why."

      - alert: SeqserveVersionFailed
        expr: seqserve_model_ready == 0 and on (instance, model) seqserve_model_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} has not loaded, so another one still serves."

      - alert: SeqserveVersionHeldBack
        expr: max by (model, version) (seqserve_version_held_back) == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            Version {{ $labels.version }} of {{ $labels.model }} did worse on the model's examples than its gate allows,
            so it takes no traffic. GET /v1/models gives the scores.

      - alert: SeqserveStoreAway
        expr: seqserve_store_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its store, so it misses new versions. Its log says why."

      - alert: SeqserveWorkersRestarting
        expr: sum by (instance, model) (increase(seqserve_worker_restarts_total[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.model }} keep dying on {{ $labels.instance }}. Its log says how."

      # Clients' own mistakes are not counted.
      - alert: SeqserveErrors
        expr: |
          sum by (model) (rate(seqserve_requests_total{code=~"internal|unavailable|deadline_exceeded"}[5m]))
            / sum by (model) (rate(seqserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} fail."

      - alert: SeqserveOverloaded
        expr: |
          sum by (model) (rate(seqserve_requests_total{code="overloaded"}[5m]))
            / sum by (model) (rate(seqserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} are refused. Add replicas."

      - alert: SeqserveSlowQueue
        expr: histogram_quantile(0.9, sum by (model, le) (rate(seqserve_queue_duration_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work for {{ $labels.model }} waits more than 2 s for a worker. Add replicas."

      - alert: SeqserveLoadsFailing
        expr: sum by (instance, model) (increase(seqserve_model_loads_total{outcome="failed"}[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} keeps failing to load on {{ $labels.instance }}. GET /v1/models says why."

      - alert: SeqserveEvicting
        expr: 60 * sum by (instance) (rate(seqserve_model_evictions_total{reason="memory"}[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Models on {{ $labels.instance }} keep displacing each other. Raise --memory, or divide the fleet."

      - alert: SeqserveCacheUseless
        expr: |
          sum by (instance) (rate(seqserve_result_cache_hits_total[30m]))
            < 0.01 * sum by (instance) (rate(seqserve_result_cache_misses_total[30m]))
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The result cache on {{ $labels.instance }} answers under 1% of segments. Enlarge it, or turn it off."
