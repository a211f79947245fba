name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [pyproject.toml, setup.py, MANIFEST.in, "tools/**", .github/workflows/wheels.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=3.2.1,<4"
      - run: cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl

  windows-wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install --yes g++-mingw-w64-x86-64-posix
      - run: make windows-wheels WINDOWS_PYTHONS="3.11 3.12 3.13 3.14"
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-windows
          path: dist/*.whl

  windows-tests:
    needs: windows-wheels
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: windows-2025
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v6
        with:
          name: wheels-windows
          path: dist
      - run: rm -r grenade # so that the tests import what the wheel installs
      - run: python -m pip install --upgrade pip
      - run: python -m pip install --no-index --no-deps --find-links dist grenade
      - run: python -m pip install grenade --group test
      - run: python tools/train_installed.py
      - run: python -m pytest --numprocesses=auto

  source:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.13
            3.12
            3.11
      - run: make distributions PYTHONS="python3.11 python3.12 python3.13 python3.14"
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
