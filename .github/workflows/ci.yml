name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    # .ci/run installs Debian's packages. Ubuntu's Chromium is a snap.
    container:
      image: rust:1.95-bookworm
      # The supervisor's tests create namespaces and mounts.
      options: --privileged
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
