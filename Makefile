# Needs Python 3.11 or later. Everything else goes into .venv and the user's cache.
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
KERNEL := app/kindred/planner/kernel
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# For `make image` and `make push`, as docs/image.md explains.
IMAGE ?= kindred
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
CHARTS ?= $(dir $(IMAGE))charts
# The first two need no daemon, so they work wherever they are installed.
ENGINE ?= $(firstword $(foreach e,buildah podman docker,$(shell command -v $(e))))
BUILD_FLAGS = $(if $(PLATFORM),--platform $(PLATFORM)) \
	$(foreach v,BASE EXTRAS,$(if $($(v)),--build-arg $(v)=$($(v))))

ifneq ($(filter push,$(MAKECMDGOALS)),)
ifneq ($(findstring /,$(IMAGE))$(findstring :,$(notdir $(IMAGE))),/)
$(error name your registry and no tag, as in: make push IMAGE=REGISTRY/kindred)
endif
endif

.PHONY: demo image push test test-install test-long lint

# `make demo ARGS=--keep` leaves the cluster up for kubectl.
demo: .venv/.installed
	@exec $(BIN)/kindred demo $(ARGS)

image:
	@test -n "$(ENGINE)" || { echo "Buildah, Podman or Docker is needed" >&2; exit 1; }
	$(ENGINE) build --file docker/Dockerfile --tag $(IMAGE):$(TAG) $(strip $(BUILD_FLAGS)) .

push: image .venv/.installed
	@PLAIN_HTTP=$(PLAIN_HTTP) docker/push.sh $(ENGINE) $(IMAGE) $(TAG) $(CHARTS)

# `make test ARGS=tests/e2e` runs a part.
test: lint .venv/.compiled
	$(BIN)/python -m compileall -q app clients/python/src testing
	PYTHONHASHSEED=0 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m 'not long' $(ARGS)

# The few scenarios that take a minute or more each. Run them before a release.
test-long: .venv/.compiled
	$(BIN)/pytest -m long $(ARGS)

# Slow, since each check installs Kindred afresh: in the image, from a wheel, from git, and on the
# lowest versions of its dependencies.
test-install: .venv/.installed-dev
	$(BIN)/pytest tests/packaging/check_*.py $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy clients/python/src
	$(BIN)/lint-imports

# Numba does not notice edits to the files that an entry point calls into.
.venv/.compiled: $(wildcard $(KERNEL)/*.py) $(addprefix app/kindred/placement/,terms.py weights.py) | .venv/.installed-dev
	rm -rf $(KERNEL)/__pycache__
	$(BIN)/python -c 'from kindred.planner.search import warm_up; warm_up()'
	@touch $@

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed; name it with PYTHON=PATH" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml clients/python/pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev]' --editable clients/python
	@touch $@ .venv/.installed
