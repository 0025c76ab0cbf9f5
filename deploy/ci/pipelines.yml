# For the repository that holds your workspace: save it as .github/workflows/pipelines.yml.
# Neither command sends anything or needs a secret, so it is safe on pull requests from forks.
name: pipelines

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # mcl-actions is on no package index. Name the repository that you cloned it from, and the commit that you deploy.
  SOURCE: https://git.example.com/data/mcl-actions.git
  REVISION: main

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install mcl-actions
        run: |
          git clone --quiet "$SOURCE" "$RUNNER_TEMP/mcl-actions"
          cd "$RUNNER_TEMP/mcl-actions"
          git checkout --quiet "$REVISION"
          pip install --quiet --constraint requirements.txt .
      - name: Look for mistakes
        run: mcl-actions validate
      - name: Run the pipelines' own tests
        run: mcl-actions test
