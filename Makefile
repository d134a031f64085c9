# Each target sets up what it needs: system packages, a venv in .venv, and the package.
BIN := .venv/bin
PIP := $(BIN)/python -m pip install -q --disable-pip-version-check
PYTEST := PATH="$(CURDIR)/$(BIN):$$PATH" pytest -q -n auto --dist loadgroup --no-loadscope-reorder
TORCH := torch==2.13.0
PACKAGE := pyproject.toml setup.py $(wildcard instrbench/worker/*/*.[ch])

PYTHONS ?= python3
VALGRINDS ?= valgrind
COMPILERS ?= gcc clang

.PHONY: demo test test-extra test-slow test-tools test-arm test-fast lint bench matrix docs wheel

demo: system-demo .venv/has-package
	@$(BIN)/python examples/demo/demo.py

test: system-test test-tools
	$(PYTEST) -m 'not (extra or torch or slow)' $(ARGS)

# What needs criterion's crates, Firefox, Go or the cross compiler (about 300 more system packages),
# what compiles with torch, and the longest tests of whole projects.
test-extra: system-test-extra test-tools .venv/has-catch2
	$(PYTEST) -m '(extra or torch) and not slow' $(ARGS)

# Whole models under Valgrind, at half a minute each. CI leaves them out.
test-slow: system-test test-tools
	$(PYTEST) -m slow $(ARGS)

test-tools: .venv/has-tools .venv/has-torch .venv/has-actionlint .venv/has-benchmark

# On an emulated aarch64. It is slow, so CI leaves it out.
test-arm: system-test-arm .venv/has-tools
	scripts/test-arm $(ARGS)

# The code that reads, gates and reports. It takes seconds.
test-fast: system-demo .venv/has-tools
	$(PYTEST) -m 'not browser and not torch' tests/gate tests/report tests/results $(ARGS)

lint: system-demo .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict instrbench
	$(BIN)/lint-imports

# `make bench PEERS=` leaves out PyTorch's Timer and pytest-codspeed; ARGS names some benchmarks.
PEERS ?= .venv/has-bench .venv/has-torch
bench: system-test-extra .venv/has-tools $(PEERS)
	PATH="$(CURDIR)/$(BIN):$$PATH" python benchmarks/all.py $(ARGS)

matrix: system-matrix
	scripts/matrix "$(PYTHONS)" "$(VALGRINDS)" "$(COMPILERS)" $(ARGS)

# Rewrites the docs that come from the program.
docs: system-demo .venv/has-package
	$(BIN)/python scripts/cli_reference.py > docs/cli.md

# The sdist, and a manylinux wheel for this version of Python, in dist/.
wheel: system-demo .venv/has-wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/wheel dist

system-%:
	@python=$$(scripts/system-packages $*) && \
	{ "$(BIN)/python" -m pip --version >/dev/null 2>&1 || "$$python" -m venv --clear .venv; }

.venv/has-package: $(PACKAGE)
	$(PIP) -e .
	@touch $@

.venv/has-wheel:
	$(PIP) 'auditwheel>=6.8' build
	@touch $@

.venv/has-torch:
	$(PIP) $(TORCH)
	@touch $@

# It checks the workflows. Debian lacks it; without it that one test skips, except in CI.
.venv/has-actionlint:
	@if ! command -v actionlint >/dev/null && command -v micromamba >/dev/null; then \
		micromamba create -qy -p "$(CURDIR)/.venv/tools" -c conda-forge actionlint && \
		ln -sf ../tools/bin/actionlint $(BIN) && touch $@; \
	fi

# A newer Google Benchmark and Catch2 than Debian's. Without them, the tests of a second version skip.
.venv/has-benchmark .venv/has-catch2: .venv/has-%:
	@if command -v micromamba >/dev/null; then \
		micromamba create -qy -p "$(CURDIR)/.venv/$*" -c conda-forge $* && touch $@; \
	fi

.venv/has-tools: $(PACKAGE)
	$(PIP) -e '.[test,lint]'
	@touch $@ .venv/has-package

.venv/has-bench: $(PACKAGE)
	$(PIP) -e '.[bench]'
	@touch $@ .venv/has-package

.NOTPARALLEL:
