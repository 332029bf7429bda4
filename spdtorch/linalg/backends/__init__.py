"""The interface to all kernels, its implementation in plain torch, and how a batch is split."""
