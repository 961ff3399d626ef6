- id: stackshake
  name: stackshake check
  description: Say whether the project's Python environment breaks, without installing it.
  entry: stackshake check
  args: ["."]
  language: python
  pass_filenames: false
  files: (^|/)([^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/.*|pyproject\.toml|(uv|poetry)\.lock|pylock[^/]*\.toml|environment[^/]*\.ya?ml|[^/]*Dockerfile[^/]*)$
