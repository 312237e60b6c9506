#!/usr/bin/env bash
# Installs the programs that `make check-deploy` runs. Needs Debian, root and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH; it is needed for Compose, Kubernetes and S3. See https://mamba.readthedocs.io" >&2
    exit 1
fi

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    chromium chromium-driver dnsmasq-base espeak-ng gettext haproxy openssl prometheus >/dev/null

micromamba create --quiet --yes --prefix "$PWD/build/tools" --override-channels --channel conda-forge \
    "docker-compose=5" "etcd=3" "kubernetes-client=1.34" "kubernetes-server=1.34" "seaweedfs=4"
