"""The `kubernetes` runtime: one pod for each sandbox, through kubectl."""
