"""The `rollout` probe: a framework's real trainer takes GRPO steps against vLLM's real engine."""
