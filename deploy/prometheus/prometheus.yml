global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  # Each replica, not the balancer: replicas share nothing, so each has its own counts.
  - job_name: seqserve
    # Where the replicas have keys, the tenants' counters need an admin's: authorization: {credentials_file: FILE}
    dns_sd_configs:
      - {names: [replicas], type: A, port: 8000, refresh_interval: 10s}
