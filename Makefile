PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv checks certificates against the system's store, as pip and apt do.
export UV_SYSTEM_CERTS = 1
export DENO_NO_UPDATE_CHECK = 1
# The tests start hundreds of Python processes, and without cached bytecode each would compile Troupe again.
unexport PYTHONDONTWRITEBYTECODE
# The tests of one file share their operator and RTE, so they run in the same process.
BY_FILE := --dist loadfile --no-loadscope-reorder

.PHONY: help demo down unit database test coverage soak endurance conformance versions lint generate verify docs vendor lock bench chaos image e2e

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Troupe needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.installed: $(BIN)/uv pyproject.toml requirements.lock requirements-dev.lock
	$(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode -r requirements-dev.lock --editable .
	touch $@

demo: $(VENV)/.installed ## Start a local stack and run examples/hello.yaml on it
	@$(BIN)/python -m hack.demo up

down: $(VENV)/.installed ## Stop that stack and delete its data
	@$(BIN)/python -m hack.demo down

unit: $(VENV)/.installed ## Run the tests that need no server; ARGS goes to pytest
	$(BIN)/pytest -q tests/unit $(ARGS)

database: $(VENV)/.installed ## Run the tests that need PostgreSQL and Ansible, but no Kubernetes
	$(BIN)/python -m hack.tools database
	$(BIN)/pytest -q --numprocesses 3 $(BY_FILE) -m "not (long or endurance)" tests/database $(ARGS)

QUICK_TESTS = -m pytest -q --numprocesses 4 $(BY_FILE) -m "not (long or endurance)" $(ARGS)
# Measuring the engine means measuring each of Ansible's forks, which makes the tests take half as long again.
MEASURED = --omit 'engine/*'
# The empty run registers every source file, so that one which no test imports counts as uncovered.
test: $(VENV)/.installed ## Run those, and the tests against a real API server; COVERAGE=1 also measures all but the engine
	$(BIN)/python -m hack.tools test
ifndef COVERAGE
	$(BIN)/python $(QUICK_TESTS)
else
	rm -rf .coverage && mkdir .coverage
	export COVERAGE_ROOT=$(CURDIR) COVERAGE_FILE=$(CURDIR)/.coverage/data && \
	$(BIN)/coverage run --source core,engine,operator,rte,cli,web /dev/null && \
	$(BIN)/coverage run $(QUICK_TESTS) && \
	$(BIN)/coverage combine --quiet && $(BIN)/coverage report $(MEASURED)
endif

coverage: ## Run make test, and measure the coverage of the engine too
	RTE_PASS_ALSO='COVERAGE_*' $(MAKE) test COVERAGE=1 MEASURED=

soak: $(VENV)/.installed ## Run the slow tests
	$(BIN)/python -m hack.tools soak
	$(BIN)/pytest -q --numprocesses 3 $(BY_FILE) -m "long and not endurance" $(ARGS)

endurance: $(VENV)/.installed ## Run the tests of load and of long outages
	$(BIN)/python -m hack.tools soak
	$(BIN)/pytest -q --numprocesses 3 -m endurance $(ARGS)

conformance: $(VENV)/.installed ## Compare Troupe with plain Ansible on ansible-core's own integration tests
	$(BIN)/python -m hack.tools test
	$(BIN)/python -m tests.conformance $(ARGS)

versions: $(VENV)/.installed ## Compare with plain Ansible on each ansible-core from 2.15 on; ARGS=--short is what CI runs
	$(BIN)/python -m hack.tools database
	$(BIN)/python -m tests.versions $(ARGS)

SCRIPTS := web/troupe_web/static/app tests/unit/page
lint: $(VENV)/.installed ## ruff, mypy, import-linter, and deno for the JavaScript
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/deno fmt --quiet --check --line-width 120 $(SCRIPTS)
	$(BIN)/deno lint --quiet $(SCRIPTS)

generate: $(VENV)/.installed ## Write the CRDs and the reference pages from the models
	$(BIN)/python -m hack.generate

verify: $(VENV)/.installed ## Fail if a generated file is out of date
	$(BIN)/python -m hack.generate --check

docs: $(VENV)/.installed ## Build the manual into site/, and fail on a broken link; mkdocs serve shows it
	$(BIN)/mkdocs build

vendor: $(VENV)/.installed ## Fetch the page's libraries at the versions in hack/vendor.py; it needs npm
	$(BIN)/python -m hack.vendor

LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --fork-strategy fewest --no-header --no-annotate --extra rte pyproject.toml
lock: $(BIN)/uv ## Pin the dependencies; ARGS=--upgrade moves them
	$(LOCK) $(ARGS) --output-file requirements.lock
	$(LOCK) $(ARGS) --group dev --constraints requirements.lock --output-file requirements-dev.lock

bench: $(VENV)/.installed ## Measure Troupe beside its peers; ARGS names the measures
	HELM_ARGS="$(HELM_ARGS)" $(BIN)/python -m tests.bench $(ARGS)

IMAGE ?= localhost/troupe:dev
BUILDER ?= $(shell for tool in docker podman buildah; do $$tool info >/dev/null 2>&1 && echo $$tool && break; done)
image: ## Build IMAGE with docker, podman or buildah; ARGS="--target full" adds the ansible package's collections
	$(or $(BUILDER),$(error make image needs a working docker, podman or buildah)) build $(if $(BASE),--build-arg BASE=$(BASE)) $(ARGS) --tag $(IMAGE) .

e2e: $(VENV)/.installed ## Install the chart on KUBECONFIG's cluster and test it; HELM_ARGS names the images
	$(BIN)/python -m hack.tools test
	HELM_ARGS="$(HELM_ARGS)" $(BIN)/pytest -v --exitfirst --confcutdir tests/e2e --timeout 900 tests/e2e $(ARGS)

chaos: $(VENV)/.installed ## Run Jobs under random faults; ARGS takes --seed, --jobs and --faults
	$(BIN)/python -m tests.chaos $(ARGS)
