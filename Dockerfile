# docker build -t counterpoint .                              for NVIDIA GPUs
# docker build -t counterpoint:cpu --build-arg DEVICE=cpu .
ARG DEVICE=cuda

FROM python:3.12.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS empty-venv
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/venv

# The default build of torch brings the CUDA libraries and Triton. Only the driver comes from the host.
FROM empty-venv AS torch-cuda
RUN /opt/venv/bin/pip install --constraint constraints.txt torch

FROM empty-venv AS torch-cpu
RUN /usr/local/bin/pip install uv==0.9.5 \
 && uv pip install --no-cache --compile-bytecode --python /opt/venv --torch-backend cpu --constraint constraints.txt torch

FROM torch-${DEVICE} AS build
COPY pyproject.toml README.md LICENSE ./
COPY prompts prompts
COPY server server
RUN /opt/venv/bin/pip install --constraint constraints.txt .

FROM base AS runtime
ARG DEVICE
# Triton compiles a launcher in C at run time, and the CPU kernels use OpenMP. Debian keeps only each package's latest
# version, so these two cannot be pinned.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libgomp1 \
 && if [ "$DEVICE" = cuda ]; then apt-get install --yes --no-install-recommends gcc libc6-dev; fi \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home --no-log-init counterpoint
COPY --from=build /opt/venv /opt/venv

# Everything that the server writes goes under HOME, so the rest can be read-only.
ENV HOME=/home/counterpoint TMPDIR=/home/counterpoint USER=counterpoint
ENV COUNTERPOINT_HOST=0.0.0.0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /home/counterpoint
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
  CMD ["python", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.getenv('COUNTERPOINT_PORT', 8000))); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["counterpoint"]
CMD ["serve"]
