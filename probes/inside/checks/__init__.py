"""The checks of a stack's own packages: `imports`, `install`, `tokenizer` and `framework`."""
