# docker build --target cpu --tag seqserve:cpu .
# docker build --target cuda --tag seqserve:cuda .

ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM $BASE AS common
WORKDIR /opt/seqserve
# Libraries come as wheels, so that only seqserve itself needs a compiler.
ENV PIP_ONLY_BINARY=:all: PIP_NO_CACHE_DIR=1

FROM common AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM common AS base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /cache seqserve \
    && install --directory --owner seqserve --group seqserve /models /cache /data
COPY constraints.txt deploy/healthcheck.py ./
COPY --from=build /wheel ./
ENV SEQSERVE_HOST=0.0.0.0 SEQSERVE_STORE=/models HF_HOME=/cache
VOLUME /models
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=10s --start-period=3m CMD ["python", "healthcheck.py"]
ENTRYPOINT ["seqserve"]
CMD ["serve"]

# torch's wheels bring CUDA and cuDNN, which ONNX Runtime uses too. The host gives only the driver. There is no TensorRT.
FROM base AS cuda
RUN pip install --constraint constraints.txt "$(echo ./*.whl)[gpu,audio,buckets,tracing]"
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

# Last, so that it is the default. For TorchScript models, build with --build-arg EXTRAS=cpu,torch.
FROM base AS cpu
ARG EXTRAS=cpu
RUN pip install --constraint constraints.txt "$(echo ./*.whl)[$EXTRAS,audio,buckets,tracing]"
USER 10001:10001
