"""Running the probes: ranks in sandboxes, deadlines, diagnoses and verdicts. Never imports torch."""
