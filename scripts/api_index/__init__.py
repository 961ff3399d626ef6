"""What scripts/build_api_index.py reads from wheels. None of their code is run."""
