# libgla's targets, run from the repository's root. docs/c-api.md describes them.
FETCHED_ONNXRUNTIME = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gla-build/onnxruntime
ONNXRUNTIME_ROOT ?= $(FETCHED_ONNXRUNTIME)
CAPI_FLAGS ?=
CAPI_PYTHON ?= $(if $(BIN),$(BIN)/python,python3)
CLANG_SUFFIX ?= $(if $(shell command -v clang++),,-14)
FUZZ_SECONDS ?= 600
DIST ?= dist
WHEEL_TOOLS = build/wheel-tools/bin

# $(call capi_build,FOLDER,CMAKE_ARGUMENTS)
capi_build = cmake -S capi -B $(1) -DONNXRUNTIME_ROOT='$(abspath $(ONNXRUNTIME_ROOT))' $(2) && \
	cmake --build $(1) --parallel $$(nproc) -- --no-print-directory
# $(call capi_sanitized,COMPILER_FLAGS). A sanitizer's dlopen ignores libgla's search path.
capi_sanitized = -DCMAKE_BUILD_TYPE=None -DGLA_WITH_SERVICE=OFF -DGLA_COPY_ONNXRUNTIME=OFF \
	-DCMAKE_EXE_LINKER_FLAGS='-fsanitize-link-c++-runtime -lstdc++' \
	-DCMAKE_C_COMPILER=clang$(CLANG_SUFFIX) -DCMAKE_CXX_COMPILER=clang++$(CLANG_SUFFIX) \
	$(foreach language,C CXX,-DCMAKE_$(language)_FLAGS='-gline-tables-only -Werror $(1)')
ADDRESS_SANITIZER = -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: capi capi-onnxruntime capi-asan capi-tsan test-capi bench-capi fuzz-capi dist dist-pixels wheel

capi: capi-onnxruntime
	$(call capi_build,build/capi,$(CAPI_FLAGS))

capi-asan: capi-onnxruntime
	$(call capi_build,build/capi-asan,$(call capi_sanitized,$(ADDRESS_SANITIZER)) \
		-DGLA_FUZZER=ON -DGLA_CUDA_ARCHITECTURES=80)

# It is also the build with no optional part.
capi-tsan: capi-onnxruntime
	$(call capi_build,build/capi-tsan,$(call capi_sanitized,-fsanitize=thread) \
		-DGLA_WITH_VIPS=OFF -DGLA_WITH_CUDA=OFF)

# The tests make the three builds as they need them.
test-capi:
	$(CAPI_PYTHON) -m pytest -q tests/capi

bench-capi: capi
	$(CAPI_PYTHON) -m tests.capi.feeding_benchmark

fuzz-capi: capi-asan
	$(CAPI_PYTHON) -m tests.capi.fuzz_seeds build/capi-asan/corpus
	cd build/capi-asan && ./fuzz_bundle corpus -max_total_time=$(FUZZ_SECONDS) -timeout=10

dist: dist-pixels
	capi/cmake/pack-tarball build/capi full '$(DIST)'

dist-pixels: capi $(ONNXRUNTIME_ROOT)/ThirdPartyNotices.txt
	cmake --build build/capi --target gla_pixels -- --no-print-directory
	capi/cmake/pack-tarball build/capi pixels '$(DIST)'

# Built from the sdist, so that no stale file gets in. auditwheel refuses a wheel without the kernels.
wheel: $(WHEEL_TOOLS)/auditwheel
	rm -rf build/wheel
	$(WHEEL_TOOLS)/python -m build --quiet --no-isolation --outdir build/wheel
	PATH="$(abspath $(WHEEL_TOOLS)):$$PATH" auditwheel repair --wheel-dir '$(DIST)' build/wheel/*.whl

$(WHEEL_TOOLS)/auditwheel:
	$(or $(PYTHON),python3) -m venv $(dir $(WHEEL_TOOLS))
	$(WHEEL_TOOLS)/pip install --quiet 'auditwheel>=6' 'build>=1.4' patchelf 'setuptools>=77'

capi-onnxruntime: | $(ONNXRUNTIME_ROOT) \
	$(filter $(FETCHED_ONNXRUNTIME)/%,$(ONNXRUNTIME_ROOT)/ThirdPartyNotices.txt)

$(FETCHED_ONNXRUNTIME):
	capi/fetch-onnxruntime $@

# A release holds its notices. Those of the fetched library are in the wheel of its version.
$(FETCHED_ONNXRUNTIME)/ThirdPartyNotices.txt: | $(FETCHED_ONNXRUNTIME)
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	version=$$(readelf -V $(@D)/lib/libonnxruntime.so.1 | sed -n 's/.*Name: VERS_//p') && \
	$(or $(PYTHON),python3) -m pip install -q --no-deps --no-compile --target "$$work" "onnxruntime==$$version" && \
	cp "$$work"/onnxruntime/LICENSE "$$work"/onnxruntime/$(@F) $(@D)
