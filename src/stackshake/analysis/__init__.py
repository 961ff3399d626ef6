"""Reading an environment's packages and the user's code, without running any of it."""
