name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      environments:
        description: The tox environments to run
        default: full
permissions:
  contents: read
jobs:
  tox:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
        env:
          TOXENV: ${{ inputs.environments }}
  portability:
    if: github.event_name == 'push'
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {environment: oldest, python: "3.11", system: ubuntu-latest}
          - {environment: newest, python: "3.15", system: ubuntu-latest}
          - {environment: generic, python: "3.13", system: ubuntu-latest}
          - {environment: wide, python: "3.13", system: ubuntu-latest}
          - {environment: portable, python: "3.13", system: ubuntu-24.04-arm}
          - {environment: portable, python: "3.13", system: macos-latest}
          - {environment: portable, python: "3.13", system: windows-latest}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install tox
      - run: tox -e ${{ matrix.environment }}
