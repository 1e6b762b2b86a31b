"""Ops and the forward pass, verified and then timed beside cuBLAS and PyTorch."""
