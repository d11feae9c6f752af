"""The operators of `nn.functional`."""

from .activations import gelu, relu, silu
from .dropouts import dropout
from .embeddings import embedding, embedding_bag
from .linear_maps import linear
from .norms import layer_norm

# Released pickles name these here.
__all__ = ["dropout", "embedding", "embedding_bag", "gelu", "layer_norm", "linear", "relu", "silu"]
