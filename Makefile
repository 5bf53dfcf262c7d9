PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Modules are compiled when first imported, which is far quicker than compiling all that is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint types

PIP := $(BIN)/pip install --quiet --no-compile -c constraints.txt
CPU_TORCH ?= https://download.pytorch.org/whl/cpu

# PyPI's torch for Linux brings gigabytes of CUDA libraries, so a machine with no NVIDIA GPU takes the CPU build first:
# from a folder of wheels if pip is set up with one, and else from PyTorch's index.
$(VENV)/.torch: constraints.txt
	$(PYTHON) -m venv $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(PIP) --no-deps --no-index torch 2>/dev/null || \
		$(PIP) --no-deps --retries 0 --index-url $(CPU_TORCH) torch || echo "No CPU build of torch; using PyPI's."; \
	fi
	touch $@

$(VENV)/.runtime: $(VENV)/.torch pyproject.toml
	$(PIP) --prefer-binary -e .
	touch $@

# uv installs these 230 packages several times faster than pip, but does not read pip's settings, such as a mirror.
$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(PIP) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e ".[dev]" || $(PIP) -e ".[dev]"
	touch $(VENV)/.runtime $@

setup: $(VENV)/.installed

demo: $(VENV)/.runtime
	$(BIN)/steelyard demo

test: setup
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folder mapping in pyproject.toml, so it reads a tree of links shaped like the package.
types: setup
	mkdir -p build/typecheck/steelyard
	find build/typecheck/steelyard -type l -delete
	ln -s $(abspath $(wildcard app/*) core metric_bank optimizers programs) build/typecheck/steelyard/
	$(BIN)/mypy -p steelyard
