"""The GitHub Actions workflow, for a user's repository and for this one."""

from pathlib import Path

_TEMPLATE = Path(__file__).with_name("workflow.yml")

_USER_SOURCE = """\
  # Where stackshake is installed from: a git+https URL, or the path or URL of a wheel.
  # Set the repository variable, or write the value here.
  STACKSHAKE_REQUIREMENT: ${{ vars.STACKSHAKE_REQUIREMENT }}"""
_OWN_SOURCE = """\
  # This file is written by `python -m stackshake.fleet.workflow`, from src/stackshake/fleet/workflow.yml.
  STACKSHAKE_REQUIREMENT: ."""

_INSTALL = """\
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
          echo "$RUNNER_TEMP/stackshake/bin" >> "$GITHUB_PATH"\
"""  # noqa: E501


def user_workflow() -> str:
    """What `init --workflow` writes."""
    return _render(_USER_SOURCE)


def own_workflow() -> str:
    """This repository's .github/workflows/matrix.yml, which installs the checkout."""
    return _render(_OWN_SOURCE)


def _render(source: str) -> str:
    return _TEMPLATE.read_text().replace("  # <source>", source).replace("      # <install>", _INSTALL)


if __name__ == "__main__":
    print(own_workflow(), end="")
