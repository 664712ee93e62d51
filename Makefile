PYTHON ?= python3
BIN := .venv/bin
EXTRAS := train,postgres,pddl,serve,ui,dev

# The tests start many Python processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-install test-slow gpu-check lint docs

setup: .venv/installed

# uv is several times faster than pip. torch comes through pip, whose settings may name a CPU build.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps -c constraints.txt torch uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@

demo: setup
	$(BIN)/bdi demo

test: setup
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-install: setup
	$(BIN)/pytest -m "install and not slow"

test-slow: setup
	$(BIN)/pytest -m "slow or install"

# On a machine with no network and no .venv, give BIN=FOLDER for the Python that has the packages.
gpu-check:
	HF_HUB_OFFLINE=1 PYTHONPATH=hooks:adapters:training:dashboard:$$PYTHONPATH timeout 480 $(BIN)/python -m benchmarks.gpu_check

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m docs.generate
