PYTHON ?= python3
PYTHON312 ?= python3.12
BIN := .venv/bin
NATIVE := $(shell find gla/kernels -name '*.cpp' -o -name '*.h')
FORMATTED := $(shell find capi gla tests -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' | grep -v /abi-)
# Outside the checkout, because pycuda takes minutes to build.
PYCUDA_WHEELS = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gla-build/pycuda-$(shell $(PYTHON) -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
GPU_WHEELS ?= build/gpu-wheels
GPU_REPORT ?= $(or $(OUT),build)/gpu-check.json

.PHONY: demo gpu dev lint test test-slow test-emulated pycuda-wheels gpu-wheels gpu-sanitizer gpu-check

demo: .venv/demo
	$(BIN)/gla-caption gla/zoo/models/cat.png

# The two builds of ONNX Runtime overwrite each other's files. TensorRT comes last, and may fail,
# because its libraries are on NVIDIA's own index. Marking .venv/demo keeps the CPU build out.
gpu: pycuda-wheels | $(BIN)/python
	! $(BIN)/pip show --quiet onnxruntime 2>/dev/null || $(BIN)/pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(BIN)/pip install --quiet $(PYCUDA_WHEELS)/pycuda-*.whl --editable '.[gpu]'
	touch .venv/demo
	$(BIN)/pip install --quiet --editable '.[tensorrt]' || echo 'TensorRT was not installed, but the other back ends were.'
	$(BIN)/gla-bench doctor

dev: .venv/dev

include capi/capi.mk capi/triton/triton.mk
include paper.mk
test-capi fuzz-capi: .venv/dev

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test: .venv/dev
	$(BIN)/pytest -q -m 'not slow' --ignore tests/gpu --ignore tests/capi

# The default model, installs, other builds of the C++, NVRTC, TensorRT, Ray, a browser, baselines.
test-slow: .venv/dev
	rm -rf build/test-cache
	$(BIN)/pytest -q -m slow --ignore tests/gpu --ignore tests/capi $(PYTEST_FLAGS)

# The GPU tests, on a stand-in driver that runs the CUDA source on the CPU.
test-emulated: .venv/dev pycuda-wheels
	$(BIN)/pip install --quiet $(PYCUDA_WHEELS)/pycuda-*.whl
	$(BIN)/pytest -q tests/gpu --emulate

pycuda-wheels:
	ls $(PYCUDA_WHEELS)/pycuda-*.whl 2>/dev/null || tools/build-pycuda $(PYTHON) $(PYCUDA_WHEELS)

# What gpu-check needs on a machine that is offline.
gpu-wheels:
	tools/build-pycuda $(PYTHON312) $(GPU_WHEELS)

# For one whose toolkit lacks compute-sanitizer. The wheel of it lacks its launcher programs.
gpu-sanitizer:
	rm -rf build/sanitizer && mkdir -p $(GPU_WHEELS)
	micromamba create -q -y -p $(CURDIR)/build/sanitizer -c conda-forge --no-deps cuda-sanitizer-api=13.1
	tar -czf $(GPU_WHEELS)/compute-sanitizer.tar.gz -C build/sanitizer compute-sanitizer

gpu-check:
	$(PYTHON) tools/gpu_check.py --wheels $(GPU_WHEELS) --output $(GPU_REPORT)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: EXTRAS = cpu
.venv/dev: EXTRAS = cpu,dev
.venv/demo .venv/dev: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch .venv/demo $@
