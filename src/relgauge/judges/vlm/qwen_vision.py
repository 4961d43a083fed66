"""Qwen3-VL's vision tower, on the model's own layers.

transformers' forward pass attends to one picture at a time and often waits for the GPU. This one does neither.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from relgauge.judges.vlm.attention import PictureAttention
from relgauge.models import fused
from relgauge.models.linear import takes_float8


class QwenVision:
    def __init__(self, tower: Any) -> None:
        self._tower, self._config = tower, tower.config
        [self._frequencies] = (buffer for name, buffer in tower.named_buffers() if name.endswith(".inv_freq"))
        self._positions = lru_cache(16)(self._positions_of)

    def __call__(self, pixels: Sequence[Tensor]) -> list[Tensor]:
        """For each picture of [3, height, width], its features: [depth, tokens, width]."""
        tower, patch = self._tower, self._config.patch_size
        grids = [(picture.shape[1] // patch, picture.shape[2] // patch) for picture in pixels]
        sizes = [rows * columns for rows, columns in grids]
        learned, cos, sin = map(torch.cat, zip(*(self._positions(*grid) for grid in grids), strict=True))
        # A convolution whose kernel covers its whole input is a matrix product, which is far faster than Conv3d.
        embedding = tower.patch_embed.proj
        patches = torch.cat([self._patches(picture) for picture in pixels])
        state = functional.linear(patches, embedding.weight.flatten(1), embedding.bias).add_(learned)
        layout = PictureAttention.of(sizes, state)
        mergers, deepstack = dict(zip(tower.deepstack_visual_indexes, tower.deepstack_merger_list, strict=True)), []
        for depth, block in enumerate(tower.blocks):
            attention = block.attn
            projected = attention.qkv(_normed(state, block.norm1, attention.qkv))
            query, key, value = projected.unflatten(1, (3, attention.num_heads, -1)).unbind(1)
            mixed = layout.attend(fused.rotate(query, cos, sin), fused.rotate(key, cos, sin), value, attention.scaling)
            state += attention.proj(mixed)
            state += block.mlp(_normed(state, block.norm2, block.mlp.linear_fc1))
            if depth in mergers:
                deepstack.append(mergers[depth](state))
        features = torch.stack([tower.merger(state), *deepstack])
        tokens = [size // self._config.spatial_merge_size**2 for size in sizes]
        return [part.clone() for part in features.split(tokens, dim=1)]

    def _patches(self, picture: Tensor) -> Tensor:
        """One row a patch, with those that merge into one token side by side. A still picture fills every frame."""
        cell = -1, self._config.spatial_merge_size, self._config.patch_size
        patches = picture.unflatten(2, cell).unflatten(1, cell).permute(1, 4, 2, 5, 0, 3, 6).flatten(0, 3)
        return patches[:, :, None].expand(-1, -1, self._config.temporal_patch_size, -1, -1).flatten(1)

    def _positions_of(self, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each patch's learned position embedding, and the cosines and sines of its rotary embedding."""
        table, side = self._tower.pos_embed.weight, self._tower.num_grid_per_side
        square = table.float().T.reshape(1, -1, side, side)
        learned = functional.interpolate(square, (rows, columns), mode="bilinear", align_corners=True)[0]
        places = torch.meshgrid(*(torch.arange(n, device=table.device) for n in (rows, columns)), indexing="ij")
        angles = (self._in_patch_order(torch.stack(places))[..., None] * self._frequencies.float()).flatten(1)
        return self._in_patch_order(learned).to(table.dtype), angles.cos(), angles.sin()

    def _in_patch_order(self, grid: Tensor) -> Tensor:
        """[width, rows, columns] to [patches, width]."""
        cell = -1, self._config.spatial_merge_size
        return grid.unflatten(2, cell).unflatten(1, cell).permute(1, 3, 2, 4, 0).flatten(0, 3)


def _normed(state: Tensor, norm: Any, next_layer: Any) -> Any:
    return fused.norm(state, norm.weight, norm.bias, norm.eps, float8=takes_float8(next_layer))
