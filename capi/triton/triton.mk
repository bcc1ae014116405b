# make serve, run from the repository's root. docs/serving.md describes it.
FETCHED_TRITON = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gla-build/triton-2.51
TRITONSERVER ?= $(firstword $(shell command -v tritonserver) \
	$(wildcard /opt/tritonserver/bin/tritonserver) $(FETCHED_TRITON)/tritonserver)
TRITON_FLAGS ?=
# The recipes read these and BUNDLE from the environment, so that the shell parses none of them.
serve: export TRITON_INCLUDE := $(or $(TRITON_INCLUDE),/opt/tritonserver/include)
serve: export PORT := $(or $(PORT),8000)

.PHONY: serve serve-arguments tritonserver

# The arguments are checked first, since the rest may take minutes.
serve: serve-arguments
	@$(MAKE) --no-print-directory capi tritonserver $(if $(BUNDLE),,.venv/demo)
	@test -f build/capi/backends/gla/libtriton_gla.so || \
		{ echo "The backend was not built: it needs libvips (docs/c-api.md)" >&2; exit 1; }
	@bundle=$${BUNDLE:-$$($(BIN)/gla-fetch)} && \
		exec capi/triton/serve '$(TRITONSERVER)' build/capi "$$bundle" "$$PORT" $(TRITON_FLAGS)

serve-arguments:
	@test -z "$$BUNDLE" || test -f "$$BUNDLE/manifest.json" || \
		{ echo "BUNDLE=$$BUNDLE is not a folder that gla-export or gla-fetch wrote" >&2; exit 1; }
	@printf %s "$$PORT" | grep -qxE '[1-9][0-9]{0,4}' && test "$$PORT" -le 65533 || \
		{ echo "PORT=$$PORT is not a number from 1 to 65533" >&2; exit 1; }
	@test -f "$$TRITON_INCLUDE/triton/core/tritonbackend.h" || { printf '%s\n' >&2 \
		"Triton's headers are not in $$TRITON_INCLUDE. Outside NVIDIA's container, get them with" \
		"  git clone --depth 1 -b r24.10 https://github.com/triton-inference-server/core build/core" \
		"and pass TRITON_INCLUDE=build/core/include"; exit 1; }

# Fetches a server if none is installed, and prints the program's path.
tritonserver: | $(filter $(FETCHED_TRITON)/%,$(TRITONSERVER))
	@echo '$(TRITONSERVER)'

$(FETCHED_TRITON)/tritonserver:
	capi/triton/fetch-tritonserver '$(FETCHED_TRITON)' >&2
