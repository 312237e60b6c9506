#!/usr/bin/env bash
# check-image.sh [cpu|cuda]
# Builds an image, exports t5-small in one container, and translates in another whose store is read-only. The CUDA image
# then serves on the null device, which is mounted into the container.
#   ENGINE  buildah, podman or docker; by default the first of these that is installed
#   BASE    an image to build on in place of the Dockerfile's own. `debootstrap` makes one from Debian's packages,
#           for a machine with no registry; that needs root and buildah
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1:-cpu}
case $target in
    cpu) precision=int8 ;;
    cuda) precision=float16 ;;
    *) echo "The image is cpu or cuda, not $target." >&2; exit 2 ;;
esac
engine=${ENGINE:-$(type -P buildah podman docker | sed -n '1s|.*/||p' || true)}
if [ -z "$engine" ]; then
    echo "Install docker, podman or buildah." >&2
    exit 1
fi
image=localhost/seqserve-check:$target
work=$(mktemp -d)
container=
builder=

# inside ro|rw COMMAND...: as the image's user, with no capabilities, and the store mounted as the first word says.
inside() {
    local options=(--cap-drop ALL --network host --volume "$work/models:/models:$1,z" --volume "$work/deploy:/deploy:ro,z")
    for name in "${!HF_@}"; do
        [[ $name =~ _(HOME|CACHE)$ ]] || options+=(--env "$name=${!name}")
    done
    if [ "$engine" = buildah ]; then
        buildah run "${options[@]}" "$container" -- "${@:2}"
    else
        "$engine" run --rm --read-only --tmpfs /tmp --volume /cache "${options[@]}" --entrypoint "$2" "$image" "${@:3}"
    fi
}

clean_up() {
    if [ -d "$work/models" ]; then
        inside rw find /models -mindepth 1 -delete || true # the files belong to the image's user
    fi
    [ -z "$container" ] || buildah rm "$container" >/dev/null
    [ -z "$builder" ] || buildah rm "$builder" >/dev/null
    rm -rf "$work"
}
trap clean_up EXIT

debian_base() {
    local root=$work/root bundle=/etc/ssl/certs/ca-certificates.crt
    debootstrap --variant=minbase --include=ca-certificates,netbase,python-is-python3,python3-pip bookworm "$root" >/dev/null
    rm "$root"/usr/lib/python3*/EXTERNALLY-MANAGED "$root"/var/cache/apt/archives/*.deb
    cp "$bundle" "$root$bundle" # trust the mirrors that this machine trusts
    buildah build --format docker --quiet --tag "$1" --file - "$root" >/dev/null <<END
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 PIP_CERT=$bundle SSL_CERT_FILE=$bundle
END
}

# Against the image's own CUDA libraries, but in a container that is thrown away, since it takes a compiler.
build_null_device() {
    local options=(--user 0 --network host --volume "$work/deploy:/deploy:z")
    local script='apt-get update -qq && apt-get install -qq --no-install-recommends g++ >/dev/null &&
        pip install --quiet --constraint constraints.txt "nvidia-cuda-crt==13.*" &&
        python /deploy/tests/cuda/build.py /deploy/build/null-cuda >/dev/null'
    install -d -m 755 "$work"/deploy/{tests,build/null-cuda}
    cp -R tests/cuda "$work/deploy/tests"
    install -m 644 tests/deploy/smoke_cuda.py "$work/deploy"
    chmod -R a+rX "$work/deploy"
    if [ "$engine" = buildah ]; then
        builder=$(buildah from --pull-never "$image")
        buildah run "${options[@]}" "$builder" -- sh -c "$script"
    else
        "$engine" run --rm "${options[@]}" --entrypoint sh "$image" -c "$script"
    fi
}

if [ "${BASE:-}" = debootstrap ]; then
    BASE=localhost/seqserve-debian
    buildah inspect --type image "$BASE" >/dev/null 2>&1 || debian_base "$BASE"
fi
# OCI's own format has no HEALTHCHECK.
BUILDAH_FORMAT=docker "$engine" build --target "$target" --tag "$image" ${BASE:+--build-arg "BASE=$BASE"} .
[ "$engine" != buildah ] || container=$(buildah from --pull-never "$image")

install -d -m 755 "$work/deploy"
install -m 644 deploy/smoke.py deploy/healthcheck.py "$work/deploy"
install -d -m 777 "$work/models"
inside rw seqserve export google-t5/t5-small --store /models --precision "$precision"
inside ro sh -exc '
    test "$(id -u)" = 10001
    test ! -w /models
    test -z "$(command -v cc)"
    python -c "import av, opentelemetry.sdk"
    python -c "from seqserve.runtimes.native import paths; assert paths()"
    cmp healthcheck.py /deploy/healthcheck.py'
if [ "$target" = cpu ]; then
    inside ro sh -exc '
        python -c "import importlib.util as u; assert not u.find_spec(\"torch\")"
        python /deploy/smoke.py $(grep -qw avx2 /proc/cpuinfo && echo --native)'
else
    inside ro python /deploy/smoke.py # on the CPU, since the null device gives no right answers
    inside rw seqserve export google-t5/t5-small --store /models --precision float16 --format torchscript --name t5-scripted
    build_null_device
    inside ro python /deploy/smoke_cuda.py
fi
