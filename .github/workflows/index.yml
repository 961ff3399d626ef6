# Reads new releases into the two indexes that `check` and `explain` use, and proposes the result.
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
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/stackshake-index
          key: index-${{ github.run_id }}
          restore-keys: index-
      - run: pip install -e '.[dev]'
      - run: python scripts/build_index.py
      - run: python scripts/build_api_index.py
      - run: python scripts/build_answers.py
      - name: The known combinations still get their answers
        run: pytest tests/unit/checking tests/unit/reports
      - name: Propose the indexes, if they have changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git diff --quiet && exit 0
          gh auth setup-git
          git switch -c refresh-indexes
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit -am 'Refresh the indexes of releases'
          git push --force origin refresh-indexes
          [ -n "$(gh pr list --head refresh-indexes)" ] || gh pr create --fill
