"""CP-Net (Lyu, Han and Chen, Applied Intelligence, 2022)."""

from cpnet.network.model import CPNet

__all__ = ["CPNet"]
