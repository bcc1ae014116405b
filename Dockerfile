# The GPU runtime, with no compiler and no need of a network. docs/gpu.md shows how to run it.
# This file has not been built or run.
FROM python:3.12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++
WORKDIR /source
COPY tools/build-pycuda tools/
RUN tools/build-pycuda python /wheels
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE ./
COPY gla gla
RUN python -m venv /venv \
 && /venv/bin/pip install --no-cache-dir /wheels/pycuda-*.whl '.[tensorrt]' \
 && cd / && /venv/bin/python -c 'from gla.kernels.native import library; library()'

FROM python:3.12-slim
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH \
    GLA_CACHE_DIR=/cache \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 1000 gla && install -d -o gla /cache
USER gla
ENTRYPOINT ["gla-caption", "--device", "cuda"]
