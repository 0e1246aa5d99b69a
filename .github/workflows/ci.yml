name: CI

on:
  push:
    branches: [main]
  pull_request:
  # An advisory can appear while nothing here changes.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - run: rustup component add rustfmt clippy
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings

  test:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - run: cargo test --locked

  flink:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      # scripts/e2e gives the tests network and mount namespaces of their own.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
      - name: Install what the Flink tier needs
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends \
            default-jdk-headless iproute2 jq procps prometheus python3-venv zookeeper
      - run: scripts/e2e flink

  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: cargo install --locked cargo-deny
      - run: cargo deny --locked check advisories
