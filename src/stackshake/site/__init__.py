"""The published table: a static page, Markdown, JSON and badges, all from one set of facts."""
