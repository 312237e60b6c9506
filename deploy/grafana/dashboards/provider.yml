apiVersion: 1
providers:
  - name: seqserve
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
