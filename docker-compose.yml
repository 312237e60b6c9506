# `docker compose up` exports a model and serves it on localhost:8000 (HTTP) and :8001 (gRPC).
# See docs/deploy.md for the variables and the `gpu` and `monitoring` profiles.
name: seqserve

x-unprivileged: &unprivileged
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-exporter: &exporter
  <<: *unprivileged
  environment: [HF_TOKEN]
  healthcheck: {disable: true}

x-replica: &replica
  <<: *unprivileged
  command: [serve, --require, all]
  environment: [SEQSERVE_API_KEYS, SEQSERVE_ADMIN_KEYS, SEQSERVE_MEMORY, SEQSERVE_DATA_DIR=/data]
  networks:
    default:
      aliases: [replicas] # the name under which HAProxy and Prometheus find them
  restart: unless-stopped
  # The drain delay (5 s), the drain timeout (25 s), and time for the workers to stop.
  stop_grace_period: 40s

services:
  export:
    <<: *exporter
    build: {context: ., target: cpu}
    command: [export, "${MODEL:-google-t5/t5-small}", --store, /models, --precision, "${PRECISION:-float32}"]
    volumes: ["models:/models", "downloads:/cache"]

  seqserve:
    <<: *replica
    build: {context: ., target: cpu}
    volumes: ["models:/models:ro", "data:/data", /cache]
    depends_on:
      export: {condition: service_completed_successfully}
    deploy:
      replicas: ${REPLICAS:-2}
      resources:
        limits:
          cpus: ${CPUS:-2} # a replica starts one worker for each

  # The GPU has a store of its own, since float16 is its fastest precision and a CPU's slowest.
  export-gpu:
    <<: *exporter
    profiles: [gpu]
    build: {context: ., target: cuda}
    command: [export, "${MODEL:-google-t5/t5-small}", --store, /models, --precision, "${PRECISION:-float16}"]
    volumes: ["gpu-models:/models", "downloads:/cache"]

  seqserve-gpu:
    <<: *replica
    profiles: [gpu]
    build: {context: ., target: cuda}
    volumes: ["gpu-models:/models:ro", "data:/data", /cache]
    depends_on:
      export-gpu: {condition: service_completed_successfully}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  balancer:
    <<: *unprivileged
    image: haproxy:2.6-alpine
    volumes: ["./deploy/haproxy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["${LISTEN:-127.0.0.1}:8000:8000", "${LISTEN:-127.0.0.1}:8001:8001"]
    restart: unless-stopped
    stop_grace_period: 40s

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/seqserve.json
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro"]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  models:
  gpu-models:
  data:
  downloads:
  metrics:
