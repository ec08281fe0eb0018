name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  JAXSPARSE_TEST_STRICT: "1"

jobs:
  check:
    name: make ${{ matrix.target }} on ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test, sanitize, emulate, cuda-compile]
        python: ["3.11"] # It gets the oldest supported jax, and 3.13 the newest.
        include:
          - { target: test, python: "3.13" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make ${{ matrix.target }}

  # Each holds the CPU and the CUDA module. pyproject.toml has the settings.
  wheels:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      matrix:
        python: [cp311, cp312, cp313, cp314, cp315]
    steps:
      - uses: actions/checkout@v4
      - run: pipx run cibuildwheel --only ${{ matrix.python }}-manylinux_x86_64 --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist
