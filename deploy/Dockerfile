# The one image of Prefect's server, the deployments, and Dask's scheduler and workers.
# From the repository's root: docker build -f deploy/Dockerfile -t llme .
FROM python:3.11-slim-bookworm AS build
# Annoy comes as source. pyproject.toml gives it flags that suit every CPU of the architecture.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir uv==0.13.15
ENV UV_PROJECT_ENVIRONMENT=/opt/llme UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-default-groups --extra encoder --extra s3 --no-install-project
COPY . .
RUN uv sync --frozen --no-default-groups --extra encoder --extra s3 --no-editable

FROM python:3.11-slim-bookworm
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 llme && install -d -o llme -g llme /keys /out /prefect
COPY --from=build /opt/llme /opt/llme
ENV PATH=/opt/llme/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/home/llme/.cache/numba
# For the processes that load these libraries without llme, such as `prefect` itself.
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
USER llme
WORKDIR /home/llme
CMD ["llme", "--help"]
