# NVIDIA's Triton image with gla's backend added. docs/serving.md shows how to build and run it.
# This file has not been built or run.
# Images before 24.11 hold a libvips that is too old.
FROM nvcr.io/nvidia/tritonserver:25.06-py3
RUN apt-get update && apt-get install -y --no-install-recommends cmake curl g++ make pkg-config \
      libjansson-dev libssl-dev libutf8proc-dev libvips-dev \
 && rm -rf /var/lib/apt/lists/*

# The image's own ONNX Runtime has no headers. This build runs on the CPU too.
ARG ONNXRUNTIME=1.24.2
RUN mkdir /opt/onnxruntime && curl -fsSL \
      "https://github.com/microsoft/onnxruntime/releases/download/v$ONNXRUNTIME/onnxruntime-linux-x64-gpu-$ONNXRUNTIME.tgz" \
  | tar -xz --strip-components 1 -C /opt/onnxruntime
ENV NVIDIA_TF32_OVERRIDE=0

COPY . /source
RUN cmake -S /source/capi -B /build -DONNXRUNTIME_ROOT=/opt/onnxruntime \
      -DGLA_COPY_ONNXRUNTIME=OFF -DGLA_WITH_TRITON=ON \
 && cmake --build /build --parallel "$(nproc)" \
 && cmake --install /build --prefix /opt/tritonserver \
 && cmake --install /build --prefix /opt/tritonserver --component triton \
 && rm -rf /build
CMD ["tritonserver", "--model-repository", "/models"]
