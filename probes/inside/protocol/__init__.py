"""The `protocol` and `rollout` probes: a framework's own client against a server in another sandbox."""
