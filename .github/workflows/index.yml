# Reads new releases into the index that `check` and `explain` use, and pushes it to a branch.
# By default Actions may not open a pull request, and CI would not start on one that it opened. So an issue
# links to the branch, and a maintainer opens the pull request from there.
name: index

on:
  schedule:
    - cron: "43 2 * * 1,4" # twice a week, since GitHub drops a cache after 7 idle days
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: index

jobs:
  refresh:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: write
      issues: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/stackshake
          key: index-${{ github.run_id }}
          restore-keys: index-
      - run: pip install -e '.[dev]'
      - run: python scripts/build_index.py
      - run: python scripts/build_answers.py
      - name: The known combinations still get their answers
        run: pytest tests/unit/analysis tests/unit/checking tests/unit/reports
      - name: Propose the index, if it has changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git diff --quiet && exit 0
          gh auth setup-git
          git switch -c refresh-indexes
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit -am 'Refresh the index of releases'
          git push --force origin refresh-indexes
          title='The index has new releases'
          if [ -z "$(gh pr list --head refresh-indexes)$(gh issue list --search "in:title \"$title\"")" ]; then
            gh issue create --title "$title" \
              --body "Open the pull request: $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/compare/refresh-indexes?expand=1"
          fi
