name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, steps: lint rust c python, wheel: x86_64 }
          - { runner: ubuntu-24.04-arm, steps: rust c python, wheel: aarch64 }
          # The C and Python tests assume Linux.
          - { runner: macos-15, steps: rust }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v2
      - run: ./dev demo
      - run: ./dev test ${{ matrix.steps }}
      - if: matrix.wheel
        run: ./dev release ${{ matrix.wheel }}
      - if: matrix.wheel
        uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.wheel }}
          path: dist
