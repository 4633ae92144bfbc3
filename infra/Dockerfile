FROM python:3.14-slim-trixie

# KubeRay's probes and the Compose health checks call wget.
RUN --mount=type=tmpfs,target=/var/lib/apt/lists \
    apt-get update && apt-get install --yes --no-install-recommends wget
RUN useradd --create-home --uid 1000 --shell /bin/bash cpnet
RUN pip install --no-cache-dir uv==0.14.0

# cpu, or a CUDA build such as cu130. PyTorch's wheels bring CUDA's libraries, so one base image serves both.
ARG TORCH_BACKEND=cpu

# Dependencies get a layer of their own, which a change to the code leaves cached.
RUN --mount=source=pyproject.toml,target=/src/pyproject.toml \
    --mount=source=constraints.txt,target=/src/constraints.txt \
    uv pip install --system --no-cache --compile-bytecode --torch-backend ${TORCH_BACKEND} \
    --constraints /src/constraints.txt --requirements /src/pyproject.toml --extra services
RUN --mount=target=/src uv pip install --system --no-cache --compile-bytecode --no-deps /src

# With its statistics off, Ray still reports that they are off; that report goes to a closed local port.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1 \
    OPENVINO_TELEMETRY_OPTOUT=1
COPY infra/ray_bootstrap_config.yaml /home/cpnet/

# Where some Kubernetes providers mount the GPU driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# A job without --working-dir starts in the head's working directory.
WORKDIR /opt/cpnet
COPY --chmod=755 jobs jobs

# A number, because Kubernetes cannot tell that a name is not root.
USER 1000
CMD ["cpnet", "--help"]
