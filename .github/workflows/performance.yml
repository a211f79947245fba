name: performance

on:
  schedule:
    - cron: "0 5 * * *"
  workflow_dispatch:
    inputs:
      base:
        description: The revision to compare with
        required: false

permissions:
  contents: read

jobs:
  gate:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    defaults:
      run:
        shell: bash # with pipefail, so that tee does not hide the gate's status
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install what building and timing need
        run: pip install . setuptools pybind11 scipy
      # A fixed base catches slowdowns that creep in. Until there is a release, look a week back.
      - name: Choose the base
        env:
          REQUESTED: ${{ inputs.base }}
        run: |
          release=$(git describe --tags --abbrev=0 --match 'v*' HEAD^ 2>/dev/null || true)
          last_week=$(git rev-list -1 --first-parent --before='7 days ago' HEAD)
          echo "BASE=${REQUESTED:-${release:-${last_week:-HEAD^}}}" >> "$GITHUB_ENV"
      - name: Compare
        run: >
          python -m bench compare "$BASE" HEAD
          training shapes pure inference lstm kernels updates sparse primitives primitives-nightly
          --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
