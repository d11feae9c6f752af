"""First-class dims. A tensor with dims is a positional tensor whose leading axes are named by `Dim` objects."""

from . import batching, indexing, product, reshaping

__all__ = ["batching", "indexing", "product", "reshaping"]
