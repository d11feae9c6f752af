"""The parts that pickles and checkpoints name, and that have no other public name. Programs need none of them."""

from ._compiler.compiled import Compiled
from ._storage.copies import rebuild_tensor
from .nn._hooks import Hook
from .nn._state import _without_module
from .nn.utils._weight_norms import SpectralNorm, WeightNorm, _Recompute

__all__ = ["Compiled", "Hook", "SpectralNorm", "WeightNorm", "_Recompute", "_without_module", "rebuild_tensor"]
__dir__ = __all__.copy

for _result in tuple.__subclasses__():  # The named tuples that operators and layers return.
    if _result.__module__.startswith((f"{__package__}._ops.", f"{__package__}.nn._")) and _result is not Hook:
        globals()[_result.__name__] = _result
        __all__.append(_result.__name__)
