"""The torch.distributed backend "mca". Torch finds it by its entry point."""

import torch

#: Before it, a backend cannot be written in Python.
_OLDEST = (2, 14)

if tuple(int(number) for number in torch.__version__.split(".")[:2]) < _OLDEST:
    raise ImportError(
        f'the backend "mca" needs torch {_OLDEST[0]}.{_OLDEST[1]} or later, and this is {torch.__version__}; '
        'upgrade torch, or use "gloo"'
    )

from .backend import register  # noqa: E402

__all__ = ["register"]
