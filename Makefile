# make report [TEAM=name]   the PDF: measured if this machine has a GPU, otherwise from the recorded run
# make test                 lint, types, layers and all tests
# make test-fast            the tests that need no nvcc, Slurm or GPU, and are not marked slow
# make test-lowest          tests with the oldest libraries that pyproject.toml allows; fetches 4 GB
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 8
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# Handed to the shell through the environment, so that any character in a name stays text.
override TEAM := $(value TEAM)
export TEAM
NAME_TEAM = $${TEAM:+--team "$$TEAM"}

.PHONY: report test test-fast test-lowest

# `run` exits 1 when a variant fails, which the report is there to show.
report: .venv/installed
	@if $(BIN)/python -c 'from gpt2_prof.toolchain.gpu import find_gpu; raise SystemExit(not find_gpu())'; then \
	    { $(BIN)/gpt2prof run || [ $$? -eq 1 ]; } && $(BIN)/gpt2prof report $(NAME_TEAM); \
	else \
	    echo "No NVIDIA GPU here, so this report shows the recorded run and measures nothing."; \
	    $(BIN)/gpt2prof report --example $(NAME_TEAM); \
	fi

# A file's tests stay in one process, since they share its builds or its Slurm.
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(PYTEST) --dist loadfile

test-fast: .venv/installed-dev
	$(PYTEST) --dist worksteal -q -m 'not (nvcc or slurm or gpu or slow)'

# The oldest torch brings CUDA 12's cuBLAS, so CUDA 13's is added for toolkits that have none.
# Only the newest typer words its help exactly as the reference page does.
LOWEST ?= .venv/lowest
test-lowest: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(LOWEST) pytest hypothesis pypdf 'nvidia-cublas==13.*'
	$(LOWEST)/bin/gpt2prof build baseline
	$(LOWEST)/bin/pytest -q -m 'not (nvcc or slurm or gpu)' -k 'not reference_page' \
	    tests/test_command_line.py tests/released tests/bench tests/exports \
	    tests/workspaces/test_code_map.py tests/report/test_report_command.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo "$(PYTHON) is older than 3.11; name a newer one: make PYTHON=python3.11" >&2; exit 2; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
