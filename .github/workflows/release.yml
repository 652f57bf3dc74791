# Builds and checks the wheels and the sdist, and keeps them as an artifact. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  try-wheel:
    needs: package
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: x86_64 }
          - { runner: ubuntu-24.04-arm, architecture: aarch64 }
    runs-on: ${{ matrix.runner }}
    # This image has glibc 2.28.
    container: almalinux:8
    timeout-minutes: 20
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: |
          dnf install -y python3.11
          python3.11 -m venv env
          env/bin/pip install dist/*_${{ matrix.architecture }}.whl
          env/bin/tilecache doctor
          env/bin/python -m tilecache.demo --patches 2000
