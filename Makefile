PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt

.PHONY: serve test test-agents test-clients test-deploy test-playground soak lint bench bench-gpu

serve: .venv/.serve
	@exec $(BIN)/counterpoint serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-clients: .venv/.dev .venv/clients/.installed examples/clients/node_modules
	$(BIN)/pytest tests/integration/test_clients.py $(ARGS)

# Outside CI: it runs SmolLM3-3B and the default model.
test-agents: .venv/.dev .venv/agents/.installed
	$(BIN)/python -m bench.tool_use --python .venv/agents/bin/python $(ARGS)

# Needs Debian's prometheus, nginx and bubblewrap, with npm and micromamba for the rest.
test-deploy: .venv/.dev .venv/tools/.installed
	PATH="$$PWD/.venv/tools/bin:$$PATH:/usr/sbin" $(BIN)/pytest tests/integration/deploy $(ARGS)

# Needs chromium.
test-playground: .venv/.dev examples/clients/node_modules
	$(BIN)/pytest tests/integration/test_playground.py $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m bench.soak $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench-gpu: .venv/.serve
	$(BIN)/python -m bench.gpu $(ARGS)

bench: .venv/.bench
	$(BIN)/python -m bench $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.serve: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

# llama.cpp, the benchmark's peer, is compiled here: a generic build can be many times slower.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]' --no-binary llama-cpp-python
	@touch $@ .venv/.serve

# Apart from ours, since these clients pin versions of their own.
.venv/clients/.installed: examples/clients/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

.venv/agents/.installed: bench/tool_use/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

examples/clients/node_modules: examples/clients/package.json
	npm install --prefix $(@D) --no-package-lock --no-audit --no-fund
	@touch $@

.venv/tools/.installed: | $(BIN)/pip
	micromamba create --yes --quiet --prefix "$$PWD/$(@D)" --channel conda-forge \
		kubernetes-helm kubernetes-server=1.34 kubernetes-client=1.34 etcd docker-compose
	npm install --global --prefix $(@D) --no-audit --no-fund dockerfile-utils@0.16.3
	@touch $@
