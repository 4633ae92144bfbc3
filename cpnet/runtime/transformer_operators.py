"""The ONNX form of the functions that only the large network calls."""

import numpy as np

from cpnet.network.dino import EPSILON, HEAD_WIDTH
from cpnet.network.tiles import BLACK, MARGIN, PATCH_PX, STEP, TILE
from cpnet.runtime.operators import Operators


class TransformerOperators(Operators):
    """Adds attention and tiling to the operators."""

    def gelu(self, tokens: str) -> str:
        """Apply the exact GELU, in the form that runtimes fuse."""
        error = self._node("Erf", self.div(tokens, np.sqrt(2)))
        return self._node("Mul", self._node("Mul", tokens, self._node("Add", error, np.float32(1))), np.float32(0.5))

    def normalised(self, tokens: str, weight: str, bias: str) -> str:
        """Normalise each token."""
        return self._node("LayerNormalization", tokens, weight, bias, epsilon=EPSILON)

    def attention(self, joined: str, width: int) -> str:
        """Attend within each tile."""
        heads = [0, 0, width // HEAD_WIDTH, HEAD_WIDTH]
        queries, keys, values = (self._node("Reshape", part, heads) for part in self.split(joined, [width] * 3, dim=2))
        queries = self.permute(self.div(queries, np.sqrt(HEAD_WIDTH)), 0, 2, 1, 3)
        shares = self._node("Softmax", self._node("MatMul", queries, self.permute(keys, 0, 2, 3, 1)), axis=3)
        attended = self._node("MatMul", shares, self.permute(values, 0, 2, 1, 3))
        return self._node("Reshape", self.permute(attended, 0, 2, 1, 3), [0, 0, width])

    def padded(self, pixels: str) -> str:
        """Extend to whole patches, and to at least one tile."""
        sides = self._node("Shape", pixels, start=2)
        to_patch = self._node("Mod", self._node("Neg", sides), PATCH_PX)
        spare = self._node("Max", to_patch, self._node("Sub", TILE * PATCH_PX, sides))
        return self._node("Pad", pixels, self._node("Concat", np.zeros(6, np.int64), spare, axis=0), np.float32(BLACK))

    def tiled(self, patches: str) -> str:
        """Cut into tiles, each with a first token of zeros."""
        rows, columns = (
            self._node("Add", self.unsqueeze(self._starts(self._side(patches, axis)), 1), np.arange(TILE))
            for axis in (2, 3)
        )
        bands = self._node("Gather", self.permute(patches, 0, 2, 3, 1), rows, axis=1)
        tiles = self.permute(self._node("Gather", bands, columns, axis=3), 0, 1, 3, 2, 4, 5)
        shape = self._node("Concat", [-1, TILE**2], self._node("Shape", patches, start=1, end=2), axis=0)
        return self._node("Pad", self._node("Reshape", tiles, shape), [0, 1, 0, 0, 0, 0])

    def stitched(self, tiles: str, like: str) -> str:
        """Join tiles into the patches `like`."""
        sides = [self._side(like, axis) for axis in (2, 3)]
        down, across = (self._node("Shape", self._starts(side)) for side in sides)
        batch, channels = self._node("Shape", like, end=1), self._node("Shape", tiles, start=2)
        tokens = self._node("Slice", tiles, [1], [TILE**2 + 1], [1])
        grid = self._node("Reshape", tokens, self._node("Concat", batch, down, across, [TILE, TILE], channels, axis=0))
        flat = self._node("Concat", batch, self._node("Mul", down, TILE), [-1], channels, axis=0)
        joined = self._node("Reshape", self.permute(grid, 0, 1, 3, 2, 4, 5), flat)
        for axis, side in enumerate(sides, start=1):
            joined = self._node("Gather", joined, self._places(side), axis=axis)
        return self.permute(joined, 0, 3, 1, 2)

    def _side(self, features: str, axis: int) -> str:
        return self._node("Gather", self._node("Shape", features), axis)

    def _starts(self, patches: str) -> str:
        last = self._node("Sub", patches, TILE)
        return self._node("Min", self._node("Range", 0, self._node("Add", last, STEP), STEP), last)

    def _places(self, patches: str) -> str:
        """Where each patch along an axis lies, among the tiles laid end to end."""
        starts, places = self._starts(patches), self._node("Range", 0, patches, 1)
        owners = self._node("Div", self._node("Max", self._node("Sub", places, MARGIN), 0), STEP)
        owners = self._node("Min", owners, self._node("Sub", self._node("Shape", starts), 1))
        within = self._node("Sub", places, self._node("Gather", starts, owners))
        return self._node("Add", self._node("Mul", owners, TILE), within)
