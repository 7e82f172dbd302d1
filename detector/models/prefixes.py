"""What a text model has computed for the beginnings of recent prompts, so that a post pays only for its own words."""

import hashlib
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Any

import torch
import transformers
from cachetools import LRUCache

State = Any
"""A tensor of the attention's keys and values, by token, layer, key or value, head and dimension."""

_BYTES = 400 << 20
"""For the built-in judge, 2,800 tokens: about eight policies."""
_AT_ONCE = 256  # Tokens. The attention's memory grows with it.
_SHARED = "shared_keys"


class PrefixCache:
    def __init__(self, model: Any) -> None:
        self._model = model
        if model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
            transformers.AttentionInterface.register(_SHARED, _attend)
            transformers.AttentionMaskInterface.register(_SHARED, transformers.masking_utils.sdpa_mask)
            model.set_attn_implementation(_SHARED)
        self._tokens = LRUCache[bytes, State](_BYTES, getsizeof=lambda state: state.nbytes)

    @staticmethod
    def suits(config: Any) -> bool:
        """A model with recurrent or windowed layers keeps no state for each token."""
        layers = transformers.DynamicCache(config=config).layers
        return all(type(layer) is transformers.DynamicLayer for layer in layers)

    def read(self, ids: list[int]) -> tuple[Any, State]:
        """Runs the model over the tokens that it hasn't seen. Returns the next token's logits, and the whole state."""
        keys = list(accumulate(ids, _chained, initial=b""))[1:]
        known = [self._tokens[key] for key in takewhile(self._tokens.__contains__, keys[:-1])]
        past = as_cache([torch.stack(known)]) if known else transformers.DynamicCache()
        for start in range(len(known), len(ids), _AT_ONCE):
            some = torch.tensor([ids[start : start + _AT_ONCE]], device=self._model.device)
            logits = self._model(input_ids=some, past_key_values=past, logits_to_keep=1).logits[0, -1]
        state = _as_state(past)
        # From the end, so that a prompt's beginning is the last to be dropped. A long post mustn't push all else out.
        for place in reversed(range(min(len(ids), _BYTES // 2 // state[0].nbytes))):
            self._tokens[keys[place]] = known[place] if place < len(known) else state[place].clone()
        return logits, state


def as_cache(states: Sequence[State]) -> Any:
    """For a batch, padded on the left."""
    cache = transformers.DynamicCache()
    for layer in range(states[0].shape[1]):
        rows = [state[:, layer] for state in states]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")
        keys, values = padded.permute(2, 0, 3, 1, 4)
        cache.update(keys, values, layer)
    return cache


def _as_state(cache: Any) -> State:
    """It empties the cache as it goes, so that a long prompt's state isn't held twice."""
    _, heads, tokens, size = cache.layers[0].keys.shape
    state = cache.layers[0].keys.new_empty(len(cache.layers), 2, heads, tokens, size)
    for of_layer in state:
        layer = cache.layers.pop(0)
        torch.cat([layer.keys, layer.values], out=of_layer)
    return state.permute(3, 0, 1, 2, 4)


def _attend(_: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float | None = None, **__: Any) -> Any:
    """Given a mask, as after any prefix, transformers copies the whole state for each head that shares it."""
    is_causal = mask is None and query.shape[2] > 1
    mixed = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=is_causal, scale=scaling, enable_gqa=True
    )
    return mixed.transpose(1, 2).contiguous(), None


def _chained(before: bytes, token: int) -> bytes:
    return hashlib.blake2b(before + token.to_bytes(4), digest_size=16).digest()
