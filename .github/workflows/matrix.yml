# Builds and probes the stacks of matrix.yaml, publishes the table to Pages, and sums up what changed.
#
# Repository variables, all optional:
#   STACKSHAKE_GPU_LABELS  labels of your self-hosted NVIDIA runners, such as "gpu"; "a100; h100" for two kinds
#   STACKSHAKE_NPU_LABELS  the same for Ascend runners
#   STACKSHAKE_SHARDS      jobs for each kind of runner
#   STACKSHAKE_CANDIDATE   a stack to gate against STACKSHAKE_PRODUCTION, which is "production" by default
#   STACKSHAKE_ALLOW_PREDICTED  "true" lets only measured failures close the gate
# Without labels, GitHub's own runners run the probes that need no GPU, and nothing waits for a runner.
name: matrix

# There is no pull request trigger, on purpose: a fork's code must never reach a self-hosted runner.
on:
  schedule:
    - cron: "17 3 * * 1,4" # twice a week, since GitHub drops the cached baseline after 7 idle days
  workflow_dispatch:
  push:
    branches: ["**"]
    paths:
      - matrix.yaml
      - images/**
      - locks/**
      - .github/workflows/matrix.yml

permissions:
  contents: read

concurrency:
  group: matrix-${{ github.ref }}

env:
  # This file is written by `python -m stackshake.fleet.workflow`, from src/stackshake/fleet/workflow.yml.
  STACKSHAKE_REQUIREMENT: .

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      SCHEDULED: ${{ github.event_name == 'schedule' && 'yes' || '' }}
    outputs:
      hardware: ${{ steps.fleet.outputs.hardware }}
      hosted: ${{ steps.fleet.outputs.hosted }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install stackshake
        run: |
          : "${STACKSHAKE_REQUIREMENT:?set this repository variable to the git URL or wheel of stackshake}"
          uv venv --python '>=3.10' "$RUNNER_TEMP/stackshake"
          uv pip install --python "$RUNNER_TEMP/stackshake" --refresh-package stackshake "$STACKSHAKE_REQUIREMENT"
          echo "$RUNNER_TEMP/stackshake/bin" >> "$GITHUB_PATH"
      # Exit 1 is a stack that does not resolve. Its shard records that.
      - name: Lock; on the schedule, the newest releases
        run: stackshake lock ${SCHEDULED:+--upgrade} || [ $? -eq 1 ]
      - name: Lock for Arm too, as many Ascend hosts are
        if: vars.STACKSHAKE_NPU_LABELS
        run: stackshake lock --arch aarch64 ${SCHEDULED:+--upgrade} || [ $? -eq 1 ]
      - name: Divide the cells among jobs
        id: fleet
        env:
          GPU_LABELS: ${{ vars.STACKSHAKE_GPU_LABELS }}
          NPU_LABELS: ${{ vars.STACKSHAKE_NPU_LABELS }}
          SHARDS: ${{ vars.STACKSHAKE_SHARDS || 0 }}
        run: stackshake fleet --gpu-labels "$GPU_LABELS" --npu-labels "$NPU_LABELS" --shards "$SHARDS" --github-output "$GITHUB_OUTPUT"
      - name: Give every job the same locks
        uses: actions/upload-artifact@v7
        with:
          name: plan
          path: |
            matrix.yaml
            locks/
          overwrite: true

  hardware:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.hardware != '[]' && !github.event.repository.fork
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hardware) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install stackshake
        run: |
          : "${STACKSHAKE_REQUIREMENT:?set this repository variable to the git URL or wheel of stackshake}"
          uv venv --python '>=3.10' "$RUNNER_TEMP/stackshake"
          uv pip install --python "$RUNNER_TEMP/stackshake" --refresh-package stackshake "$STACKSHAKE_REQUIREMENT"
          echo "$RUNNER_TEMP/stackshake/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - name: Build and probe
        env:
          ACCELERATOR: ${{ matrix.accelerator }}
          SHARD: ${{ matrix.shard }}
        run: stackshake matrix --accelerator "$ACCELERATOR" --shard "$SHARD" --require pass --results "$RUNNER_TEMP/results"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.name }}
          path: ${{ runner.temp }}/results
          overwrite: true

  hosted:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.hosted != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hosted) }}
    runs-on: ubuntu-latest
    timeout-minutes: 360
    steps:
      - name: Make room for images
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install stackshake
        run: |
          : "${STACKSHAKE_REQUIREMENT:?set this repository variable to the git URL or wheel of stackshake}"
          uv venv --python '>=3.10' "$RUNNER_TEMP/stackshake"
          uv pip install --python "$RUNNER_TEMP/stackshake" --refresh-package stackshake "$STACKSHAKE_REQUIREMENT"
          echo "$RUNNER_TEMP/stackshake/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - name: Build, and probe what needs no GPU
        env:
          ACCELERATOR: ${{ matrix.accelerator }}
          SHARD: ${{ matrix.shard }}
        run: stackshake matrix --accelerator "$ACCELERATOR" --shard "$SHARD" --results "$RUNNER_TEMP/results"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.name }}
          path: ${{ runner.temp }}/results
          overwrite: true

  report:
    needs: [plan, hardware, hosted]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      site: ${{ steps.site.outcome }}
      artifact: site-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install stackshake
        run: |
          : "${STACKSHAKE_REQUIREMENT:?set this repository variable to the git URL or wheel of stackshake}"
          uv venv --python '>=3.10' "$RUNNER_TEMP/stackshake"
          uv pip install --python "$RUNNER_TEMP/stackshake" --refresh-package stackshake "$STACKSHAKE_REQUIREMENT"
          echo "$RUNNER_TEMP/stackshake/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge; the cells of a missing shard become untested
        run: |
          mkdir -p "$RUNNER_TEMP/shards"
          stackshake merge "$RUNNER_TEMP/shards" -f matrix.yaml --out "$RUNNER_TEMP/results"
      - name: Publish
        id: publish
        if: ${{ !cancelled() }}
        run: stackshake publish "$RUNNER_TEMP/results" --out "$RUNNER_TEMP/site"
      # An earlier attempt's artifact stays, and deploy-pages refuses two of one name.
      - uses: actions/upload-pages-artifact@v5
        id: site
        if: ${{ !cancelled() && steps.publish.outcome == 'success' }}
        with:
          name: site-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
      - name: Fetch the last run's results
        id: baseline
        if: ${{ !cancelled() && steps.publish.outcome == 'success' }}
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/baseline.json
          key: stackshake-baseline-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: stackshake-baseline-
      # Every answer but go fails the job: hold and together with exit 1, no-evidence with 3.
      - name: Compare with the last run
        if: ${{ !cancelled() && steps.baseline.outputs.cache-matched-key }}
        env:
          ALLOW_PREDICTED: ${{ vars.STACKSHAKE_ALLOW_PREDICTED == 'true' && 'yes' || '' }}
        run: |
          stackshake diff "$RUNNER_TEMP/baseline.json" "$RUNNER_TEMP/results" ${ALLOW_PREDICTED:+--allow-predicted} --markdown > "$RUNNER_TEMP/runs.md" || code=$?
          cat "$RUNNER_TEMP/runs.md" >> "$GITHUB_STEP_SUMMARY"
          tail -n 1 "$RUNNER_TEMP/runs.md"
          exit "${code:-0}"
      - name: Gate the candidate
        if: ${{ !cancelled() && steps.publish.outcome == 'success' && vars.STACKSHAKE_CANDIDATE }}
        env:
          PRODUCTION: ${{ vars.STACKSHAKE_PRODUCTION || 'production' }}
          CANDIDATE: ${{ vars.STACKSHAKE_CANDIDATE }}
          ALLOW_PREDICTED: ${{ vars.STACKSHAKE_ALLOW_PREDICTED == 'true' && 'yes' || '' }}
        run: |
          stackshake diff "$RUNNER_TEMP/results" --from "$PRODUCTION" --to "$CANDIDATE" ${ALLOW_PREDICTED:+--allow-predicted} --markdown > "$RUNNER_TEMP/gate.md" || code=$?
          cat "$RUNNER_TEMP/gate.md" >> "$GITHUB_STEP_SUMMARY"
          tail -n 1 "$RUNNER_TEMP/gate.md"
          exit "${code:-0}"
      # Only the default branch moves the baseline, so that a second push cannot hide a branch's regression.
      - name: Keep these results for the next run
        id: keep
        if: ${{ !cancelled() && steps.publish.outcome == 'success' && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
        # Results that measured nothing are no evidence even against themselves, and do not become the baseline.
        run: |
          stackshake diff "$RUNNER_TEMP/results" "$RUNNER_TEMP/results" > /dev/null
          cp "$RUNNER_TEMP/site/compatibility.json" "$RUNNER_TEMP/baseline.json"
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.keep.outcome == 'success' }}
        with:
          path: ${{ runner.temp }}/baseline.json
          key: stackshake-baseline-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results
          path: ${{ runner.temp }}/results
          overwrite: true

  pages:
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.site == 'success' && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v5
        id: deploy
        with:
          artifact_name: ${{ needs.report.outputs.artifact }} # of the attempt in which `report` last ran
