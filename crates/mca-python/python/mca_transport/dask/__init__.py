"""Dask's `mca://` scheme. Dask finds it by its entry point."""

from .backend import McaBackend

__all__ = ["McaBackend"]
