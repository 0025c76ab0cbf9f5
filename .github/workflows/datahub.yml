# Tries mcl-actions against a real DataHub: the oldest release that it supports, and the newest.
name: datahub

on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"
  push:
    branches: [main]

permissions:
  contents: read

env:
  DATAHUB_TELEMETRY_ENABLED: "false"

jobs:
  quickstart:
    name: DataHub ${{ matrix.release }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # A newer CLI refuses to start an old release, so each has its own.
        include:
          - {release: v0.14.1, cli: 0.14.1, writes: restli platform kafka}
          - {release: v1.7.0.1, cli: 1.7.0.17, writes: restli openapi platform kafka}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install mcl-actions
        run: make .venv/dev
      - name: Start the quickstart
        env:
          CLI: ${{ matrix.cli }}
          RELEASE: ${{ matrix.release }}
        run: |
          python -m venv "$RUNNER_TEMP/cli"
          "$RUNNER_TEMP/cli/bin/pip" install --quiet "acryl-datahub==$CLI"
          "$RUNNER_TEMP/cli/bin/datahub" docker quickstart --version "$RELEASE" --dump-logs-on-failure
      - name: Play the demo's story
        id: story
        env:
          MCL_ACTIONS_TEST_GMS: http://localhost:8080
          MCL_ACTIONS_TEST_BOOTSTRAP: localhost:9092
        run: .venv/bin/pytest --timeout 900 tests/acceptance/test_story.py
      # After the story, which leaves it datasets to read.
      - name: Run doctor with each way of writing
        if: ${{ !cancelled() && steps.story.outcome != 'skipped' }}
        env:
          WRITES: ${{ matrix.writes }}
        run: |
          status=0
          for write in $WRITES; do
            mkdir "$RUNNER_TEMP/$write"
            echo "datahub: {write: $write, timeout: 90s}" >"$RUNNER_TEMP/$write/mcl-actions.yaml"
            echo "::group::$write"
            .venv/bin/mcl-actions doctor --write --workspace "$RUNNER_TEMP/$write" || status=1
            echo "::endgroup::"
          done
          exit "$status"
      - name: Show DataHub's log
        if: failure()
        run: docker ps --all --quiet --filter name=gms | xargs --no-run-if-empty -n 1 docker logs --tail 2000
