name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: make ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [test, e2e]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - name: Keep the cluster's programs, since Argo is built from source
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/nvcre/*
            !~/.cache/nvcre/go-work
            !~/.cache/nvcre/conda
          key: tools-${{ matrix.target }}-${{ hashFiles('sandbox/tools.py', 'sandbox/real/**') }}
      - name: Install promtool, without which the alert rules' tests are skipped
        if: matrix.target == 'test'
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends prometheus
          promtool --version
      - run: make ${{ matrix.target }}

  image:
    name: Image for ${{ matrix.runner }}
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag nvcre .
      - name: Run its three programs as the chart's pods do
        run: |
          confined=(docker run --rm --read-only --cap-drop ALL --network none)
          "${confined[@]}" nvcre controller --help
          "${confined[@]}" nvcre categories
          "${confined[@]}" --entrypoint python3 nvcre -m nvcre.cli.hook --help
          "${confined[@]}" --entrypoint python3 nvcre -m nvcre.judge --help
          test "$("${confined[@]}" --entrypoint id nvcre -u)" = 65532

  chart:
    name: Chart
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: helm lint --strict helm/nvcre
      - run: helm package helm/nvcre --destination dist
      - uses: actions/upload-artifact@v4
        with:
          name: chart
          path: dist/nvcre-*.tgz
          if-no-files-found: error
