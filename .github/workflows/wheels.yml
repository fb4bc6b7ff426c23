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
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: cpu, cuda: "OFF", build_tag: "" }
          - { name: cuda, cuda: "ON", build_tag: 1cuda13 }
    steps:
      - uses: actions/checkout@v4
      - run: pipx run --spec "cibuildwheel>=3.1,<4" cibuildwheel
        env:
          CFREC_CUDA: ${{ matrix.cuda }}
          SKBUILD_WHEEL_BUILD_TAG: ${{ matrix.build_tag }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.name }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
