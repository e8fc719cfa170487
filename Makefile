# Each target sets up the environment that it needs. `make test PYTHON=python3.12` picks another Python.
PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv/ready
	.venv/bin/gpureg register examples/fixed.jpg examples/moving.jpg -o demo --report --overwrite

test: .venv-dev/ready
	.venv-dev/bin/pytest -q -n auto

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports
	.venv-dev/bin/hadolint docker/Dockerfile.*

bench: .venv-dev/ready
	.venv-dev/bin/pip install -q -e '.[bench]'
	.venv-dev/bin/python -m bench.table
	.venv-dev/bin/python -m bench.lock_step
	.venv-dev/bin/pytest bench --benchmark-columns=min,median --benchmark-sort=name

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv-dev/ready: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install -q -e '.[test,lint]'
	touch $@
