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
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Debian, because scripts/install takes Chromium and PgBouncer's source from its archive.
    container:
      image: rust:1.95-bookworm
      # The tests kill servers, and something must reap their children.
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The checks of the Rust API and of the migrations read the current release.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: apt-get update && apt-get install --yes --no-install-recommends nodejs npm
      - run: .ci/run
