name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - uses: mamba-org/setup-micromamba@v3
      - name: Let the tests make namespaces of their own
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo env "PATH=$PATH" bash .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Apple's git reports no ancestors and has no hooks in its config. Homebrew's has both.
          - { runner: macos-15, git: apple }
          - { runner: macos-15, git: homebrew }
          - { runner: macos-15-intel, git: apple }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Put Apple's git first
        if: matrix.git == 'apple'
        run: |
          mkdir "$RUNNER_TEMP/git-only"
          ln -s "$(xcrun --find git)" "$RUNNER_TEMP/git-only/git"
          echo "$RUNNER_TEMP/git-only" >> "$GITHUB_PATH"
      - name: Install Homebrew's git
        if: matrix.git == 'homebrew'
        run: brew update && brew install git
      - name: Install guard, with no compiler
        run: python -m venv .venv && .venv/bin/pip install --only-binary cryptography,psutil,watchdog -e '.[test]'
      - name: Test what differs on a Mac
        run: git version && .venv/bin/pytest tests/system/macos tests/system/test_other_systems.py
      - name: Test the rules
        if: ${{ !cancelled() }}
        run: .venv/bin/pytest tests/core/test_tables.py
      - name: Watch 100 repositories
        if: ${{ !cancelled() }}
        run: .venv/bin/python tests/bench/macos.py
      - name: Start the service, and start it again as an upgrade does
        if: ${{ !cancelled() }}
        run: |
          is_running() {
            for _ in $(seq 60); do
              .venv/bin/guard status --json | jq -e .watcher.running && return
              sleep 1
            done
            cat ~/Library/Logs/dotgit-guard.log
            return 1
          }
          .venv/bin/guard install --yes
          is_running
          .venv/bin/python -c 'from guard.setup.service import Launchd; Launchd().start(has_changed=True)'
          is_running
