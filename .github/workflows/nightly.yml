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
      - name: Fetch the history
        uses: actions/cache/restore@v5
        with:
          path: hilt-out/past
          key: hilt-past-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: hilt-past-
      - run: ci/nightly --hilt-label="nightly $GITHUB_RUN_NUMBER"
        timeout-minutes: 50 # less than the job's, so that a run that hangs still uploads what it had
      - name: Say what has changed
        if: always() && hashFiles('hilt-out/nightly/changes.md') != ''
        run: cat hilt-out/nightly/changes.md >>"$GITHUB_STEP_SUMMARY"
      - name: Keep the history
        if: always()
        uses: actions/cache/save@v5
        with:
          path: hilt-out/past
          key: hilt-past-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: hilt-nightly-${{ github.run_attempt }}
          path: hilt-out/nightly # not hilt-out itself, whose replay bundles hold weights and inputs
          if-no-files-found: error
          retention-days: 30
