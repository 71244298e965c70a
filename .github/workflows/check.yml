name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run

  # conda-forge has no R torch, so `make test` skips the tests of it and of luz.
  r-torch:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.12"
      - uses: r-lib/actions/setup-r@v2
        with:
          use-public-rspm: true
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          extra-packages: any::torch, any::luz, any::torchvision, local::.
      - run: Rscript -e 'torch::install_torch()'
      # Without this, a failed install would only skip the tests.
      - run: Rscript -e 'library(luz); torch::torch_ones(1)'
      - run: pip install ".[torch,images,r,dev]" lightning torchvision
      # Besides testthat: the manual's blocks and the bridge's tests that need R torch.
      - run: |
          Rscript tools/test.R
          pytest tests/cross/test_{manual,lifetime,r_datasets}.py
        env:
          RETICULATE_PYTHON: ${{ steps.python.outputs.python-path }}

  # The full suite reads /proc, so the other systems run the parts that do not.
  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.12"
      - uses: r-lib/actions/setup-r@v2
      - uses: r-lib/actions/setup-pandoc@v2
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          # The default adds Enhances. R torch would then be there without libtorch, and fail.
          dependencies: 'c("hard", "Suggests")'
          extra-packages: any::rcmdcheck
      - run: pip install ".[torch,images,dev]"
      - run: pytest tests/python -m "not slow and not linux"
      - uses: r-lib/actions/check-r-package@v2
        env:
          RETICULATE_PYTHON: ${{ steps.python.outputs.python-path }}
        with:
          args: 'c("--no-manual", "--as-cran")'
