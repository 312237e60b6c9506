# Helm values for prometheus-adapter, which hands each pod's queue depth to the autoscaler.
rules:
  custom:
    - seriesQuery: seqserve_queue_depth{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
