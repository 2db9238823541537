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

# Debian 12 has the versions of the formatter and the linter that the tree is held to. It has no
# CUDA toolkit, so the plug-in and its tests have a job of their own.
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: debian:12
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  cuda:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:12
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: .ci/cuda

  # Debian 13 has Open MPI 5, which starts and ends jobs differently.
  newer-system:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container:
      image: debian:13
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test

  cpu-archive:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container: debian:12
    steps:
      - uses: actions/checkout@v4
      - run: scripts/cpu-archive
      - uses: actions/upload-artifact@v4
        with:
          name: ptrain-cpu
          path: build-archive/*.tar.gz
          if-no-files-found: error
