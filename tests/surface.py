"""How many of PyTorch's dense public names the workbench has. Run it to list those that are missing."""

import functools
import re
from types import ModuleType

import tensor_workbench as wb

NAMESPACES = """torch Tensor linalg special fft signal.windows nn.functional autograd autograd.graph autograd.function
    autograd.functional autograd.forward_ad func""".split()  # noqa: SIM905
LEFT_OUT = {
    "sparse and nested tensors": r".*sparse.*|(c?col|c?row)_indices.*|(indices|values)(_copy)?|(is_)?coalesced?|jagged"
    r"|[dh]?s(add|p|spadd)?mm|hspmm|to_padded_tensor|native_norm|NestedIOFunction",
    "quantised tensors": r".*quant.*|q_.*|qscheme|[qQ]U?u?[iI]nt.*|per_(channel|tensor)_.*|int_repr|fbgemm_.*"
    r"|choose_qparams.*|u?int[1-7]|bits?\d*(x\d)?|float4.*|scaled_(grouped_)?mm|ScalingType|SwizzleType",
    "other devices": r".*(cudnn|miopen|mkldnn|vulkan|xla|ipu|mtia|maia|xpu|cupti).*|has_(mkl|openmp)"
    r"|compiled_with_cxx11_abi",
    "TorchScript": r"fork|wait|import_ir.*|parse_.*|merge_type.*|unify_type_list|sym_(constrain|fresh).*|Sym[A-Z].*|"
    r"PRIVATE_OPS",
    "only raise that they were removed": r"eig|lstsq|solve|symeig|matrix_rank|reinforce",
    "helpers of its source": r".*_notes|USE_.*|TYPE_CHECKING|get_file_path|classproperty"
    r"|prepare_multiprocessing_environment|BroadcastingList\d|boolean_dispatch|(handle|has)_torch_function.*|"
    r"assert_int_or_pair|GRID_SAMPLE_.*|DType",
}
# The classes of PyTorch's C++ core that its manual shows. The rest are TorchScript's and the profiler's.
CORE_CLASSES = {
    "Size",
    "Generator",
    "Stream",
    "Event",
    "Tag",
    "device",
    "dtype",
    "finfo",
    "iinfo",
    "layout",
    "memory_format",
}


def _is_counted(path, name, value):
    home = getattr(value, "__module__", None) or ""
    if name.startswith("_") or isinstance(value, ModuleType) or home.startswith(("typing", "collections")):
        return False
    if path != "torch" and name == "Tensor":
        return False
    of_core = home.startswith("torch._C") or type(value).__name__ == "pybind11_type" or name in ("AVG", "SUM")
    if of_core and name[0].isupper() and not name.endswith("Error") and name not in CORE_CLASSES:
        return False
    pattern = "|".join(text for why, text in LEFT_OUT.items() if path in ("torch", "Tensor") or "removed" not in why)
    return "quantile" in name or not re.fullmatch(pattern, name)


def names(torch):
    """For each namespace, PyTorch's names and whether the workbench has each."""
    found = {}
    for path in NAMESPACES:
        theirs, ours = (functools.reduce(getattr, path.split(".")[path == "torch" :], root) for root in (torch, wb))
        listed = dir(theirs) if path in ("torch", "autograd") else getattr(theirs, "__all__", None) or dir(theirs)
        found[path] = {n: hasattr(ours, n) for n in listed if _is_counted(path, n, getattr(theirs, n))}
    return found


if __name__ == "__main__":
    import torch

    found = names(torch)
    for path, present in found.items():
        print(f"{path}: {sum(present.values())} of {len(present)}", *[name for name in present if not present[name]])
    every = [flag for present in found.values() for flag in present.values()]
    print(f"{sum(every)} of {len(every)}, {sum(every) / len(every):.1%}")
