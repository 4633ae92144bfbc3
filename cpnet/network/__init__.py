"""CP-Net (Lyu, Han and Chen, Applied Intelligence, 2022): its architecture, blocks and front ends, in PyTorch."""
