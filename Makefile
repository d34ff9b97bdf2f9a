PYTHON ?= python3

# Tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-dev test-paddlescience lint fuzz bench

demo: .venv-samples/installed
	.venv-samples/bin/python samples/burgers.py

test: test-dev test-paddlescience

test-all:
	DY2STAT_TEST_ALL=1 $(MAKE) test

test-dev: .venv-dev/installed
	.venv-dev/bin/pytest -q -n auto

# PaddleScience needs numpy 1.26, so this also runs the tests that most depend on numpy's version.
test-paddlescience: .venv-paddlescience/installed
	.venv-paddlescience/bin/pytest -q tests/paddlescience tests/program/test_numpy_rules.py \
		tests/ops/test_sampling.py tests/optimizer/test_first_order.py

# Two installations at once would both write dy2stat.egg-info.
.venv-paddlescience/installed: | .venv-dev/installed

lint: .venv-dev/installed
	.venv-dev/bin/ruff check
	.venv-dev/bin/ruff format --check
	.venv-dev/bin/mypy

fuzz: .venv-dev/installed
	.venv-dev/bin/python -m tests.fuzz.campaign $(ARGS)
	DY2STAT_FUZZ_EXAMPLES=10000 .venv-dev/bin/pytest -q tests/fuzz/test_file_reader.py

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/run.py $(ARGS)
	.venv-bench/bin/python benchmarks/peak.py
	.venv-bench/bin/python benchmarks/overheads.py
	.venv-bench/bin/python benchmarks/sizes.py
	.venv-bench/bin/python benchmarks/stencils.py
	.venv-bench/bin/python benchmarks/loops.py
	.venv-bench/bin/python benchmarks/pairs.py
	.venv-bench/bin/python benchmarks/compiling.py
	.venv-bench/bin/python benchmarks/transforms.py
	.venv-bench/bin/python benchmarks/c_library.py

# One environment per extra in pyproject.toml. Little of what each holds is ever imported.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
