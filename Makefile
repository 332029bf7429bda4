ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
VENV ?= .venv
BIN := $(VENV)/$(SCRIPTS)
PYTEST := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

.PHONY: install demo docs gpu-report test test-cuda

install: $(VENV)/.installed

demo: install
	$(BIN)/spdtorch evaluate

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST)

docs: $(VENV)/.installed-dev
	$(BIN)/python -m sphinx -q -E --fail-on-warning -c docs/site . build/site
	cp build/site/README.html build/site/index.html

test-cuda: $(VENV)/.installed-dev
	$(PYTEST) --device cuda --device-only

gpu-report: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.gpu --tests

# An environment whose first install failed is made again, since its Python may have been the cause.
define install
	if [ ! -d $(VENV) ] || [ -e $(VENV)/.unfinished ]; then \
		rm -rf $(VENV) && mkdir -p $(VENV) && touch $(VENV)/.unfinished && $(PYTHON) -m venv $(VENV); fi
	$(BIN)/python -m pip install -q -c constraints.txt -e $(1)
	rm -f $(VENV)/.unfinished
	$(BIN)/python -m spdtorch.linalg.cpu.build
	touch $@ $(VENV)/.installed
endef

$(VENV)/.installed: pyproject.toml constraints.txt
	$(call install,.)

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(call install,".[dev]")
