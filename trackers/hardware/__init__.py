"""Sample GPUs, CPU and memory in the background."""

from .sampler import start_sampling

__all__ = ["start_sampling"]
