# Not yet run on GitHub. Each entry says what of it has been run by other means.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: Wheels (${{ matrix.name }})
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # Run: built and tested on Debian 12.
          - { name: cpu, runner: ubuntu-24.04, cuda: "OFF", release: "", build_tag: "" }
          # Run: compiled for 9.0 and imported without a GPU; CUDA 12 only in part, with nvcc 12.4.
          - { name: cuda13, runner: ubuntu-24.04, cuda: "ON", release: 13-0, build_tag: 1cuda13 }
          - { name: cuda12, runner: ubuntu-24.04, cuda: "ON", release: 12-9, build_tag: 1cuda12 }
          # Run: cross-built, and its kernels tested under qemu by .ci/arm.
          - { name: arm, runner: ubuntu-24.04-arm, cuda: "OFF", release: "", build_tag: "" }
          # Not run.
          - { name: macos, runner: macos-15, cuda: "OFF", release: "", build_tag: "" }
    steps:
      - uses: actions/checkout@v4
      - run: pipx run --spec "cibuildwheel>=3.1,<4" cibuildwheel
        env:
          CFREC_CUDA: ${{ matrix.cuda }}
          CUDA_RELEASE: ${{ matrix.release }}
          SKBUILD_WHEEL_BUILD_TAG: ${{ matrix.build_tag }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.name }}
          path: wheelhouse/*.whl

  # Run: on Debian 12 with Clang 14.
  clang:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install --yes clang libomp-dev
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: CXX=clang++ CFREC_CUDA=OFF pip install ".[test]"
      - run: pytest -k "baseline or avx"

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
