# Every target does its own set-up: in the active virtual or conda environment, or else in .venv.
PYTHON ?= python3
ENV := $(or $(VIRTUAL_ENV),$(if $(filter-out base,$(CONDA_DEFAULT_ENV)),$(CONDA_PREFIX)),$(CURDIR)/.venv)
RUN := $(ENV)/bin/python
NATIVE := $(shell find xla_ffi tests -name '*.cc' -o -name '*.h')
# Marks an install of this checkout in that environment, so that another checkout's does not count.
STAMP := $(ENV)/.jaxsparse-$(firstword $(shell pwd | cksum))

.PHONY: demo test test-full test-aarch64 lint format sanitize benchmark

demo: $(STAMP)
	$(RUN) examples/train_spvcnn.py --devices 8 $(ARGS)

test: lint
	$(RUN) -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-full: sanitize
	$(RUN) -m pytest -m slow

test-aarch64: $(STAMP)
	PYTHON=$(RUN) tests/aarch64.sh $(ARGS)

lint: $(STAMP)-all
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(ENV)/bin/clang-format --dry-run --Werror $(NATIVE)

format: $(STAMP)-all
	$(RUN) -m ruff check --fix-only .
	$(RUN) -m ruff format .
	$(ENV)/bin/clang-format -i $(NATIVE)

# The kernel tests under AddressSanitizer and UBSan. In this build the AVX-512 routines are made of
# AVX2 instructions, so their blocking is tested on machines that lack AVX-512.
sanitize: $(STAMP)-all
	$(RUN) -m pip install --quiet --no-deps --upgrade --target build/sanitize . \
	  -C cmake.define.JAXSPARSE_SANITIZE=ON -C cmake.define.JAXSPARSE_EMULATE_AVX512=ON \
	  -C install.strip=false
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 JAXSPARSE_TEST_MODULE="$$(echo build/sanitize/_jaxsparse_cpu*)" \
	  $(RUN) -m pytest -n 2 --capture=sys tests/kernels -k 'not portable and not test_transforms'

benchmark: $(STAMP)-all
	$(RUN) -m pip install --quiet torch==2.13.0 spconv==2.3.8
	$(RUN) -m benchmarks $(ARGS)

$(RUN):
	$(PYTHON) -m venv $(ENV)
	$(RUN) -m pip install --quiet --upgrade pip

$(STAMP): pyproject.toml xla_ffi/CMakeLists.txt $(NATIVE) | $(RUN)
	$(RUN) -m pip install --quiet --editable .
	rm -f $(ENV)/.jaxsparse-* && touch $@

$(STAMP)-all: pyproject.toml xla_ffi/CMakeLists.txt $(NATIVE) | $(RUN)
	$(RUN) -m pip install --quiet --editable '.[all]'
	rm -f $(ENV)/.jaxsparse-* && touch $(STAMP) $@
