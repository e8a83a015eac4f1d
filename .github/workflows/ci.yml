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
          # The check of the Rust API reads an earlier release.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: apt-get update && apt-get install --yes --no-install-recommends nodejs npm
      - run: .ci/run

  # Apart, because its tool takes nearly as long to build as all of the rest takes to run.
  public-api:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0
      - run: rustup default 1.95
      - run: .ci/check-api semver
