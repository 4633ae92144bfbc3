"""The large front end: DINOv2 (Oquab and others, 2023), frozen, with low-rank adapters (Hu and others, 2021)."""

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from cpnet.network.blocks import one_operator
from cpnet.network.pretrained import dinov2_file
from cpnet.network.tiles import PATCH_PX, STEP, TILE, padded, stitched, tiled

HEAD_WIDTH, EPSILON = 64, 1e-6
RANK = 24
TAPS = 4


class Adapted(nn.Module):
    """A frozen dense layer with a trained low-rank correction. Only the correction is saved."""

    weight: Tensor
    bias: Tensor
    gain: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, gain: Tensor | None = None) -> None:
        """`gain` scales each output."""
        super().__init__()
        outputs, inputs = weight.shape
        gain = torch.ones(outputs) if gain is None else gain
        for name, frozen in {"weight": weight * gain[:, None], "bias": bias * gain, "gain": gain[:, None]}.items():
            self.register_buffer(name, frozen, persistent=False)
        self.down = nn.Parameter(torch.randn(RANK, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, RANK))
        self._is_merged = False

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply the corrected layer."""
        return F.linear(tokens, self._corrected(), self.bias)

    def merge(self) -> None:
        """Add the correction to the weights for good."""
        self.weight, self._is_merged = self._corrected(), True

    def _corrected(self) -> Tensor:
        return self.weight if self._is_merged else self.weight + (self.gain * self.up) @ self.down


class Block(nn.Module):
    """One transformer block, from its tensors as the hub names them."""

    norms: Tensor

    def __init__(self, frozen: dict[str, Tensor]) -> None:
        super().__init__()

        def pair(name: str) -> tuple[Tensor, Tensor]:
            return frozen[f"{name}.weight"], frozen[f"{name}.bias"]

        weights, biases = zip(*(pair(f"attention.attention.{part}") for part in ("query", "key", "value")), strict=True)
        self.ask = Adapted(torch.cat(weights), torch.cat(biases))
        self.answer = Adapted(*pair("attention.output.dense"), frozen["layer_scale1.lambda1"])
        self.widen = Adapted(*pair("mlp.fc1"))
        self.narrow = Adapted(*pair("mlp.fc2"), frozen["layer_scale2.lambda1"])
        self.register_buffer("norms", torch.stack([*pair("norm1"), *pair("norm2")]), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Refine (tiles, tokens, channels)."""
        tokens = tokens + self.answer(attention(self.ask(normalised(tokens, *self.norms[:2])), self.norms.shape[1]))
        refined: Tensor = tokens + self.narrow(F.gelu(self.widen(normalised(tokens, *self.norms[2:]))))
        return refined


class DinoFrontEnd(nn.Module):
    """DINOv2-small on tiles, with the features of four depths joined."""

    stride = PATCH_PX
    reach_px = 2 * STEP * PATCH_PX
    patch_weight: Tensor
    patch_bias: Tensor
    positions: Tensor
    last_norm: Tensor

    def __init__(self) -> None:
        super().__init__()
        frozen = {name: tensor.float() for name, tensor in load_file(dinov2_file()).items()}
        embeddings = _under("embeddings.", frozen)
        buffers = {
            "patch_weight": _for_smaller_patches(embeddings["patch_embeddings.projection.weight"]),
            "patch_bias": embeddings["patch_embeddings.projection.bias"],
            "positions": _tile_positions(embeddings["position_embeddings"][0], embeddings["cls_token"][0]),
            "last_norm": torch.stack([frozen["layernorm.weight"], frozen["layernorm.bias"]]),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        depth = sum(name.endswith("norm1.weight") for name in frozen)
        self.blocks = nn.ModuleList(Block(_under(f"encoder.layer.{n}.", frozen)) for n in range(depth))
        self.out_channels = TAPS * len(self.patch_bias)

    def load_imagenet(self) -> None:
        """Do nothing: what is pretrained is always loaded."""

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn normalised (batch, 3, H, W) pixels into features of each patch, and of any that pad them to a tile."""
        patches = F.conv2d(padded(pixels), self.patch_weight, self.patch_bias, PATCH_PX)
        tokens, tapped = tiled(patches) + self.positions, []
        for depth, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if depth % (len(self.blocks) // TAPS) == 0:
                tapped.append(normalised(tokens, *self.last_norm))
        return stitched(torch.cat(tapped, dim=2), like=patches)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _for_smaller_patches(weight: Tensor) -> Tensor:
    """The kernel that answers to a small patch as `weight` does to that patch enlarged (FlexiViT, 2023)."""
    impulses = torch.eye(PATCH_PX**2).view(-1, 1, PATCH_PX, PATCH_PX)
    enlarged = F.interpolate(impulses, weight.shape[2:], mode="bicubic").flatten(1)
    return torch.unflatten(weight.flatten(2) @ enlarged.T, 2, (PATCH_PX, PATCH_PX))


def _tile_positions(positions: Tensor, class_token: Tensor) -> Tensor:
    side = round((len(positions) - 1) ** 0.5)
    return torch.cat([positions[:1] + class_token, positions[1:].view(side, side, -1)[:TILE, :TILE].flatten(0, 1)])


@one_operator
def normalised(tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Layer normalisation."""
    return F.layer_norm(tokens, weight.shape, weight, bias, EPSILON)


@one_operator
def attention(joined: Tensor, width: int) -> Tensor:
    """Self-attention within each tile, from its tokens' queries, keys and values, each `width` wide."""
    queries, keys, values = joined.unflatten(2, (3, width // HEAD_WIDTH, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
