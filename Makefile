# Every target does its own set-up: in the active virtual or conda environment, or else in .venv.
PYTHON ?= python3
ENV := $(or $(VIRTUAL_ENV),$(if $(filter-out base,$(CONDA_DEFAULT_ENV)),$(CONDA_PREFIX)),$(CURDIR)/.venv)
RUN := $(ENV)/bin/python
DIST ?= dist
NATIVE := $(shell find xla_ffi tests -name '*.cc' -o -name '*.cu' -o -name '*.h')
BUILD := pyproject.toml xla_ffi/build_backend.py xla_ffi/CMakeLists.txt xla_ffi/cuda/CMakeLists.txt \
  $(filter xla_ffi/%,$(NATIVE))

# Such as "cuda13 90", or nothing where there is no GPU that JAX runs on.
GPU := $(shell $(PYTHON) -I jaxsparse/gpus.py)
EXTRA := $(word 1,$(GPU))
export JAXSPARSE_CUDA_ARCHITECTURES ?= $(or $(word 2,$(GPU)),90)
# Marks an install of this checkout in that environment, with this compiler and these options.
STAMP := $(ENV)/.jaxsparse-$(firstword $(shell { pwd; command -v nvcc; ls /usr/local/cuda/bin; \
  echo '$(GPU) $(JAXSPARSE_CUDA) $(JAXSPARSE_CUDA_ARCHITECTURES)'; } 2>&1 | cksum))
# Python, with AddressSanitizer's library loaded first.
SANITIZED = LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 $(RUN)
EMULATE = JAXSPARSE_TEST_DEVICE=emulator JAXSPARSE_TEST_MODULE=build/emulator/emulator.so \
  $(SANITIZED) -m pytest --capture=sys
EMULATED := tests/kernels $(patsubst %,tests/cuda/test_%.py,kernels tiles map_lists emulator) \
  tests/cuda/test_first_use.py::test_a_wrong_convolution_never_reaches_the_user
SPVCNN_STEP := tests/models/test_unets.py::test_spvcnn_trains_as_in_torchsparse_and_builds_each_map_once

.PHONY: demo test test-full test-cuda test-aarch64 lint format sanitize emulate cuda-compile
.PHONY: benchmark gpu-check test-installs docs wheel checked-wheel test-wheel

demo: $(STAMP)
	$(RUN) examples/train_spvcnn.py $(if $(GPU),,--devices 8) $(ARGS)

test: lint
	$(RUN) -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-full: test sanitize
	$(RUN) -m pytest -m slow -n 2 --dist worksteal $(ARGS)

test-installs: $(STAMP)-all
	$(RUN) -m pytest -m installs tests/test_install.py $(ARGS)

test-aarch64: $(STAMP)
	PYTHON=$(RUN) tests/aarch64.sh $(ARGS)

lint: $(STAMP)-all
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(ENV)/bin/lint-imports --no-logo
	$(ENV)/bin/clang-format --dry-run --Werror $(NATIVE)

docs: $(STAMP)-all
	$(RUN) -m mkdocs build --strict

format: $(STAMP)-all
	$(RUN) -m ruff check --fix-only .
	$(RUN) -m ruff format .
	$(ENV)/bin/clang-format -i $(NATIVE)

# The kernel tests under AddressSanitizer and UBSan. In this build the AVX-512 routines are made of
# AVX2 instructions, so their blocking is tested on machines that lack AVX-512.
sanitize: $(STAMP)-all
	$(RUN) -m pip install --quiet --no-deps --upgrade --target build/sanitize . \
	  -C cmake.define.JAXSPARSE_SANITIZE=ON -C cmake.define.JAXSPARSE_EMULATE_AVX512=ON \
	  -C cmake.define.JAXSPARSE_CUDA=OFF -C install.strip=false
	JAXSPARSE_TEST_MODULE="$$(echo build/sanitize/_jaxsparse_cpu*)" $(SANITIZED) \
	  -m pytest -n 2 --capture=sys tests/kernels -k 'not (portable or twins or transforms or remake)'

test-cuda: emulate cuda-compile

# The CUDA sources, compiled for the host: the kernel tests and an SPVCNN step, under the sanitizers.
emulate: $(STAMP)-all
	$(MAKE) -j 2 -f tests/emulator/Makefile PYTHON=$(RUN) OUT=build/emulator
	$(EMULATE) -n 2 --dist worksteal $(or $(ARGS),$(EMULATED) --ignore tests/kernels/test_transforms.py)
	$(if $(ARGS),,JAXSPARSE_TEST_TENSOR_CORES=1 $(EMULATE) '$(SPVCNN_STEP)[False]')

# The sdist, and from it a manylinux wheel with both modules. It needs no toolkit and no GPU.
wheel: $(STAMP)-all
	rm -rf build/wheel
	JAXSPARSE_CUDA=WHEELS JAXSPARSE_CUDA_ARCHITECTURES=$(ARCHITECTURES) \
	  CMAKE_BUILD_PARALLEL_LEVEL=$$(nproc) $(RUN) -m build --outdir build/wheel
	PATH="$(ENV)/bin:$$PATH" $(RUN) -m auditwheel repair --wheel-dir $(DIST) build/wheel/*.whl
	cp build/wheel/*.tar.gz $(DIST)

# The same for three generations of GPU, which fails if a kernel spills.
checked-wheel:
	rm -rf build/checked
	JAXSPARSE_CUDA_STRICT=ON $(MAKE) wheel ARCHITECTURES=75,90,120 DIST=build/checked

# Installs it with no build, beside PyTorch and ONNX. These tests have XLA's usual optimisations.
test-wheel: checked-wheel
	$(RUN) -m venv --clear build/wheel-env
	build/wheel-env/bin/python -m pip install --quiet --only-binary :all: pytest torch==2.13.0 \
	  "$$(echo build/checked/*.whl)[files,interop,onnx,tensorboard]"
	JAXSPARSE_TEST_OPTIMISED=1 build/wheel-env/bin/python -m pytest -m 'wheel or optimised' $(ARGS)

# Reads the wheel's machine code, and runs XLA's GPU compiler on its calls.
cuda-compile: checked-wheel
	$(RUN) -m pip install --quiet --no-deps --upgrade --target build/cuda-tools \
	  nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
	rm -rf build/cuda && $(RUN) -m zipfile --extract build/checked/*.whl build/cuda
	version=$$($(RUN) -c 'import jax; print(jax.__version__)') && \
	  $(RUN) -m pip install --quiet --no-deps --upgrade --target build/xla-gpu \
	  jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version
	PATH="$$(echo $(CURDIR)/build/cuda-tools/nvidia/*/bin):$$PATH" \
	  PYTHONPATH=build/cuda:build/xla-gpu $(RUN) -m pytest -m cuda_module tests/cuda

# With no network it installs nothing, and uses the Python that is there.
gpu-check:
	$(if $(OFFLINE),,$(MAKE) $(STAMP)-all)
	$(if $(OFFLINE),$(PYTHON),$(RUN)) -m tests.gpu_check $(ARGS)

benchmark: $(STAMP)-all
	$(RUN) -m pip install --quiet torch==2.13.0 spconv==2.3.8
	$(RUN) -m benchmarks $(ARGS)

$(RUN):
	$(PYTHON) -m venv $(ENV)
	$(RUN) -m pip install --quiet --upgrade pip

$(STAMP): $(BUILD) | $(RUN)
	JAXSPARSE_CUDA=$${JAXSPARSE_CUDA:-$(if $(GPU),AUTO,OFF)} \
	  $(RUN) -m pip install --quiet --editable '.$(EXTRA:%=[%])'
	rm -f $(ENV)/.jaxsparse-* && touch $@

$(STAMP)-all: $(BUILD) | $(RUN)
	$(RUN) -m pip install --quiet --editable '.[all$(EXTRA:%=,%)]'
	rm -f $(ENV)/.jaxsparse-* && touch $(STAMP) $@
