name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-latest, rust: stable }
          - { os: windows-latest, rust: stable }
          # The `rust-version` of Cargo.toml.
          - { os: ubuntu-latest, rust: "1.94" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install ${{ matrix.rust }} --profile minimal
      - run: cargo +${{ matrix.rust }} build --locked --all-targets

  cuda:
    strategy:
      fail-fast: false
      matrix:
        toolkit: ["12.8.1", "13.0.1"]
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container: nvidia/cuda:${{ matrix.toolkit }}-devel-ubuntu24.04
    env:
      # There is no GPU for candle to ask.
      CUDA_COMPUTE_CAP: 80
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install --yes --no-install-recommends rustup
      - run: rustup default stable
      - run: cargo build --locked --features cuda
