name: stackshake check
description: Fail a pull request that breaks the Python environment, and show the change of pins that mends it.
branding:
  icon: layers
  color: blue

inputs:
  path:
    description: The project's folder, or an environment file such as requirements.txt or uv.lock.
    default: .
  code:
    description: Files or folders of your own Python, one on each line. A project's folder is read by itself.
    default: ""
  extras:
    description: The project's extras that are installed, one on each line.
    default: ""
  groups:
    description: The project's dependency groups that are installed, one on each line.
    default: ""
  driver:
    description: The NVIDIA driver that the environment has to run on, such as 570.86.15.
    default: ""
  base:
    description: The commit whose breaks are not new. Without one, every break fails the job.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}

outputs:
  answer:
    description: breaks, no-known-problem or unknown.
    value: ${{ steps.check.outputs.answer }}

runs:
  using: composite
  steps:
    - id: workspace
      name: Look for a checkout
      shell: bash
      run: if [ ! -e .git ]; then echo "empty=true" >> "$GITHUB_OUTPUT"; fi

    - if: steps.workspace.outputs.empty
      uses: actions/checkout@v5
      with:
        fetch-depth: 2
        persist-credentials: false

    - uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/stackshake-cache
        key: stackshake-${{ runner.os }}-${{ github.sha }}
        restore-keys: stackshake-${{ runner.os }}-

    # Away from the checkout, so that no module or setting of the pull request takes part.
    - id: install
      name: Install stackshake
      shell: bash
      run: |
        cd "$RUNNER_TEMP"
        python3 -I -m venv stackshake-venv
        PIP_CACHE_DIR="$RUNNER_TEMP/stackshake-cache/pip" stackshake-venv/bin/pip install --quiet "$GITHUB_ACTION_PATH"

    - id: check
      name: Check the environment
      shell: bash
      env:
        INPUT_PATH: ${{ inputs.path }}
        INPUT_CODE: ${{ inputs.code }}
        INPUT_EXTRAS: ${{ inputs.extras }}
        INPUT_GROUPS: ${{ inputs.groups }}
        INPUT_DRIVER: ${{ inputs.driver }}
        INPUT_BASE: ${{ inputs.base }}
      run: bash "$GITHUB_ACTION_PATH/scripts/check-pull-request"
