name: newest

on:
  schedule:
    - cron: "43 3 * * *" # not on the hour, when GitHub delays scheduled runs most
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: newest

jobs:
  newest:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ci/newest
