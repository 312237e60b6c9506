.PHONY: run install test lint check-interface check-floors install-cuda check-cuda constraints

unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of interpreters

PYTHON ?= python3
BIN = .venv/bin
CUDA_PYTHON = .venv-cuda/bin/python

# uv reads none of pip's settings. A mirror, a folder of wheels and certificates reach it as variables, of which the
# last wins: those of pip's files come first, then those of the environment.
PIP_SETTINGS = $$($(BIN)/python -m pip config list | LC_ALL=C sort -r | sed -n \
	-e 's/^[^=]*\.index-url=/UV_INDEX_URL=/p' \
	-e 's/^[^=]*\.cert=/SSL_CERT_FILE=/p' \
	-e '/^[^=]*\.find-links=/{s/^[^=]*/UV_FIND_LINKS/;s/ /,/g;p;}')
INSTALL = set -a; eval "$(PIP_SETTINGS)"; $(BIN)/uv pip install --quiet --system-certs

run: .venv/cpu,audio.installed
	$(BIN)/seqserve serve --model google-t5/t5-small

install: .venv/cpu,dev.installed .venv/optimum

# Three processes for two cores, since many tests wait for a server.
test: install
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python protos/generate.py --check

# What earlier releases stored and promised, which needs git's history, and requests generated from the OpenAPI document.
check-interface: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder -m interface tests/api/test_openapi.py tests/compatibility

# The wheel, with the lowest version that pyproject.toml allows of each library, must export a model and serve it.
check-floors: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/floors/venv
	@$(INSTALL) --python build/floors/venv --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra cpu --extra audio --extra tracing
	@$(INSTALL) --python build/floors/venv --no-deps --refresh-package seqserve .
	rm -rf build/floors/store
	build/floors/venv/bin/seqserve export google-t5/t5-small --store build/floors/store --precision int8
	SEQSERVE_STORE=build/floors/store build/floors/venv/bin/python deploy/smoke.py

install-cuda: build/null-cuda/built

# The GPU path on a device that computes nothing, and the same engine's tokens on a CPU, with the CUDA builds.
check-cuda: install-cuda
	$(CUDA_PYTHON) -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m cuda tests/cuda

# Pin what the environment has now. The CUDA image takes the same release of ONNX Runtime.
constraints: .venv/cpu,dev,bench.installed
	$(BIN)/python -m pip freeze --exclude-editable \
		| sed -e 's/+cpu$$//' -e '/^onnxruntime==/{p;s/==/-gpu==/;}' > constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/%.installed: pyproject.toml constraints.txt $(wildcard service/seqserve/runtimes/native/c/*) | $(BIN)/uv
	@echo "Installing seqserve[$*] into .venv"
	@$(INSTALL) --python .venv --constraints constraints.txt --editable ".[$*]"
	@touch $@

.venv/optimum: tests/support/optimum.txt | $(BIN)/uv
	@rm -rf $@
	@($(INSTALL) --python .venv --no-deps --target $@ --requirements $<) || { rm -rf $@; false; }

# With pip, which also reads the extra indexes in its settings: torch's CUDA build is 3 GB to download.
.venv-cuda/installed: pyproject.toml constraints.txt tests/cuda/requirements.txt
	@echo "Installing seqserve[gpu,audio] into .venv-cuda"
	@$(PYTHON) -m venv .venv-cuda
	@grep -v '^torch==' constraints.txt > .venv-cuda/constraints.txt
	@$(CUDA_PYTHON) -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint .venv-cuda/constraints.txt --requirement tests/cuda/requirements.txt --editable ".[gpu,audio]"
	@touch $@

build/null-cuda/built: .venv-cuda/installed tests/cuda/build.py $(wildcard tests/cuda/device/*)
	$(CUDA_PYTHON) tests/cuda/build.py $(@D) > /dev/null
	@touch $@

include deploy/checks.mk
