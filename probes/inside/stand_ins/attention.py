"""An attention backend for vLLM in plain torch, over vLLM's own paged cache."""

from __future__ import annotations

import types
from typing import Any

import torch

from inside.stand_ins.cuda import always

try:
    from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder
except ImportError:
    from vllm.attention.backends.abstract import AttentionBackend, AttentionImpl

    try:
        from vllm.v1.attention.backends.utils import AttentionMetadataBuilder
    except ImportError:
        AttentionMetadataBuilder = object


class StandInBuilder(AttentionMetadataBuilder):  # type: ignore[misc]
    """Says where each request's tokens are, in the batch and in the cache."""

    reorder_batch = use_cascade_attention = always(False)

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        given = [*arguments, *keywords.values()]
        self.kv_cache_spec = next((value for value in given if hasattr(value, "page_size_bytes")), None)
        self._runner: Any = next((value for value in given if hasattr(value, "vllm_config")), None)

    def build(self, *arguments: Any, **keywords: Any) -> Any:
        for value in (*arguments, *keywords.values()):
            if hasattr(value, "block_table_tensor"):
                return value
        # Before vLLM 0.10, only the model runner knows.
        batch = self._runner.input_batch
        table = getattr(batch.block_table, "block_tables", [batch.block_table])[0]
        return types.SimpleNamespace(
            num_reqs=batch.num_reqs,
            query_start_loc=self._runner.query_start_loc_cpu[: batch.num_reqs + 1],
            seq_lens=self._runner.seq_lens_cpu,
            slot_mapping=(table if hasattr(table, "slot_mapping_cpu") else self._runner).slot_mapping_cpu,
            block_table_tensor=table.get_device_tensor(),
        )


class StandInAttention(AttentionImpl):  # type: ignore[misc]
    """Causal attention of one layer."""

    def __init__(self, num_heads: int, head_size: int, scale: float, num_kv_heads: int, *_: Any, **__: Any):
        self.num_heads, self.head_size, self.num_kv_heads = num_heads, head_size, num_kv_heads
        self.scale = scale
        self.kv_cache_dtype = "auto"

    def forward(
        self, layer: Any, query: Any, key: Any, value: Any, cache: Any, batch: Any, output: Any, **_: Any
    ) -> Any:
        if batch is None:
            return output.zero_()
        starts = batch.query_start_loc[: batch.num_reqs + 1].tolist()
        block_size = cache.shape[2]
        new = torch.cat([key, value], -1)[: starts[-1]]
        slots = batch.slot_mapping[: starts[-1]].long()
        cache[slots // block_size, :, slots % block_size] = new
        for request, length in enumerate(batch.seq_lens[: batch.num_reqs].tolist()):
            start, end = starts[request : request + 2]
            earlier = length - (end - start)
            blocks = batch.block_table_tensor[request].long()[: (length + block_size - 1) // block_size]
            context = cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            # Or a release that lays its cache out anew would be blamed for wrong log-probs.
            if not torch.allclose(context[:, earlier:], new[start:end].transpose(0, 1), 0, 0, equal_nan=True):
                raise RuntimeError("StandInAttention does not understand this release's cache")
            keys, values = context.chunk(2, -1)
            visible = torch.ones(end - start, length, dtype=torch.bool).tril(earlier)
            output[start:end] = torch.nn.functional.scaled_dot_product_attention(
                query[start:end].transpose(0, 1), keys, values, visible, scale=self.scale
            ).transpose(0, 1)
        return output


class StandInBackend(AttentionBackend):  # type: ignore[misc]
    """What vLLM asks of an attention backend."""

    accept_output_buffer = True
    supported_dtypes = (torch.float32,)
    get_name = staticmethod(always("CUSTOM"))
    get_impl_cls = staticmethod(always(StandInAttention))
    get_builder_cls = staticmethod(always(StandInBuilder))
    get_metadata_cls = staticmethod(always(types.SimpleNamespace))

    @staticmethod
    def get_kv_cache_shape(
        blocks: int, block_size: int, heads: int, head_size: int, *_: Any, **__: Any
    ) -> Any:
        """The layout that the newest releases impose, and that the others accept."""
        return blocks, heads, block_size, 2 * head_size
