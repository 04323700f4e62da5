name: nightly

on:
  schedule:
    - cron: "17 2 * * *" # not on the hour, when GitHub delays scheduled runs most
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  nightly:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: ci/constraints.txt
      - run: ci/nightly
        timeout-minutes: 50 # less than the job's, so that a run that hangs still uploads what it had
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: hilt-nightly-${{ github.run_attempt }}
          path: hilt-out/nightly # not hilt-out itself, whose replay bundles hold weights and inputs
          if-no-files-found: error
          retention-days: 30
