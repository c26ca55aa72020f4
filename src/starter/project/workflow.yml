name: crashpoint

on:
  push:
    branches: [main, master]
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/cache@v6
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-dev-${{ hashFiles('Cargo.lock', 'vendor/**') }}
          restore-keys: cargo-dev-
      - run: cargo test
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: failures
          path: crashpoint-failures/

  # Every pair of faults and a million seeds, over four machines. The verdict is that of `merge`.
  shard:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    # Five hours of searches, and the build.
    timeout-minutes: 330
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/cache@v6
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-release-${{ hashFiles('Cargo.lock', 'vendor/**') }}
          restore-keys: cargo-release-
      - run: cargo build --release
      - continue-on-error: true
        # --time limits each scenario, so the five hours are divided among them.
        run: |
          seconds=$((18000 / $(target/release/starter list --format json | jq '.scenarios | length')))
          target/release/starter check --all --faults 2 --seeds 1000000 --time "${seconds}s" --shard ${{ matrix.shard }}/4 --out shards
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: shards/*.shard-*.json

  merge:
    needs: shard
    if: ${{ !cancelled() && needs.shard.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/cache@v6
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-dev-${{ hashFiles('Cargo.lock', 'vendor/**') }}
          restore-keys: cargo-dev-
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - run: cargo run -- merge shards/*.json --out found --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: nightly-failures
          path: found/
