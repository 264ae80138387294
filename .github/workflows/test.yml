# Needs neither root nor benchmark data. Tests that need those, or a program that the runner lacks, are skipped.
name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/lint
      - run: scripts/test -q -rs
