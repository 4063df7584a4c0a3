# Builds a wheel for each Python and torch, and tries it as a user would. They are kept as artifacts, not published.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        torch: ["2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
        include:
          - { python: "3.10", torch: "2.11" }
    env:
      PYTHON: ${{ matrix.python }}
      TORCH: ${{ matrix.torch }}
    steps:
      - uses: actions/checkout@v4
      - name: Make room for torch and CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build
        run: scripts/wheel --python "$PYTHON" --torch "$TORCH"
      - name: Install and accept
        run: |
          programs="$PWD/.tools/python$PYTHON-torch$TORCH/bin"
          "$programs/python" -m pip install dist/*.whl
          mv .tools/toolchain .tools/out-of-reach
          cd "$RUNNER_TEMP"
          "$programs/lockstep" accept
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-python${{ matrix.python }}-torch${{ matrix.torch }}
          path: dist/*.whl
          if-no-files-found: error
