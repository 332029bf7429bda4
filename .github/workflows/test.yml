name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make demo
      - run: make test docs

  # The README's install and main job, and the library's tests.
  platforms:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -e . pytest hypothesis mpmath pandas pyriemann
      - run: spdtorch evaluate
      - run: pytest -q tests/linalg/test_values.py tests/linalg/test_derivatives.py tests/geometry/test_contract.py tests/nn/test_layers.py

  # The two ends of the supported range. constraints.txt pins the release between them.
  torch:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        torch: ["torch==2.11.*", "torch"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "${{ matrix.torch }}" --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -e ".[dev]"
      - run: python -m spdtorch.linalg.cpu.build
      - run: OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 pytest -q -n 2
