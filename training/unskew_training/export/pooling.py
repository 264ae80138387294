"""Attention pooling with one query, rearranged so that no token need be projected to a key or a value."""

from typing import Any

import torch
from torch import Tensor, nn


class _OneQueryAttention(nn.Module):
    """Moves the query into the tokens' space and projects only their weighted mean: the same sum, a tenth the work."""

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
        attention = self.attention
        if query.shape[1] != 1 or options:
            return attention(query, key, value, **options)
        heads = attention.num_heads
        query_weight, key_weight, value_weight = attention.in_proj_weight.unflatten(0, (3, heads, -1))
        query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, (3, heads, 1, -1))
        # (batch, heads, 1, width). The keys' bias adds the same to every token's score, so the softmax drops it.
        probes = (query[:, None] @ query_weight.mT + query_bias) @ key_weight
        shares = torch.softmax(probes.squeeze(2) @ key.mT * attention.head_dim**-0.5, dim=-1)
        pooled = (shares @ value)[:, :, None] @ value_weight.mT + value_bias
        return attention.out_proj(pooled.flatten(1)[:, None]), None


def simplify_pooling(model: nn.Module) -> None:
    """Change the model in place, if it pools as SigLIP does."""
    for module in list(model.modules()):
        attention = getattr(module, "attention", None)
        if hasattr(module, "probe") and isinstance(attention, nn.MultiheadAttention) and attention.batch_first:
            module.attention = _OneQueryAttention(attention)
