# docker build --target cpu --tag seqserve:cpu .
# docker build --target cuda --tag seqserve:cuda .

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /cache seqserve \
    && install --directory --owner seqserve --group seqserve /models /cache
WORKDIR /opt/seqserve
COPY pyproject.toml constraints.txt README.md LICENSE deploy/healthcheck.py ./
COPY service service
# Wheels only, so that no compiler is needed.
ENV PIP_ONLY_BINARY=:all: PIP_NO_CACHE_DIR=1
ENV SEQSERVE_HOST=0.0.0.0 SEQSERVE_STORE=/models HF_HOME=/cache
VOLUME /models
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=10s --start-period=3m CMD ["python", "healthcheck.py"]
ENTRYPOINT ["seqserve"]
CMD ["serve"]

# torch's wheels bring CUDA and cuDNN, which ONNX Runtime uses too. The host gives only the driver.
FROM base AS cuda
RUN pip install --constraint constraints.txt ".[gpu]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

# Last, so that it is the default. For TorchScript models, build with --build-arg EXTRAS=cpu,torch.
FROM base AS cpu
ARG EXTRAS=cpu
RUN pip install --constraint constraints.txt ".[$EXTRAS]"
USER 10001:10001
