name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  readme:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The latest Python, as users have it. uv supplies the version in .python-version.
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Run the README's test command
        run: |
          command=$(grep -m1 ' pytest' README.md)
          if [ "$RUNNER_OS" = Windows ]; then
            command=${command//.uv\/bin/.uv/Scripts}
            command=${command/python3/python}
          fi
          bash -ec "$command"
