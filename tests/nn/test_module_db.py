"""Every layer on PyTorch's own samples for it: results, and the gradients of inputs and parameters."""

import functools
import warnings

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")
require("expecttest")
from torch.testing._internal.common_modules import module_db  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

RANDOM = ("Dropout", "RReLU")  # While training. Their draws are not PyTorch's.


def ours(value):
    if isinstance(value, torch.Tensor):
        return wb.tensor(value.detach().numpy()).requires_grad_(value.requires_grad)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return wb.nn.utils.rnn.PackedSequence(*map(ours, value))
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(map(ours, value))
    if isinstance(value, dict):
        return {key: ours(item) for key, item in value.items()}
    if isinstance(value, torch.dtype):
        return getattr(wb, str(value).removeprefix("torch."))
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        sizes = (value.linear1.in_features, value.self_attn.num_heads, value.linear1.out_features, value.dropout.p)
        settings = (value.norm1.eps, value.self_attn.batch_first, value.norm_first, value.linear1.bias is not None)
        return wb.nn.TransformerEncoderLayer(*sizes, ours(value.activation), *settings)
    if isinstance(value, torch.nn.LinearCrossEntropyOptions):
        return wb.nn.LinearCrossEntropyOptions()
    return getattr(wb.nn.functional, value.__name__) if callable(value) else value


def leaf(tensor):
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def tensors(nest):
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, (tuple, list)):
        return [tensor for item in nest for tensor in tensors(item)]
    return [nest] if hasattr(nest, "requires_grad") else []


def results(lib, layer, args, kwargs):
    # PyTorch's gradient of this loss is right only after it has gone back through a log_softmax.
    given = (args[0].log_softmax(-1), *args[1:]) if isinstance(layer, lib.nn.CTCLoss) else args
    outputs = tensors(layer(*given, **kwargs))
    parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
    sources = [x for x in (*tensors([args, kwargs]), *parameters) if x.requires_grad]
    terms = [(x * lib.arange(x.numel()).double().cos().view(x.shape)).sum() for x in outputs if x.requires_grad]
    grads = lib.autograd.grad(sum(terms), sources, materialize_grads=True) if terms else ()
    return [x.detach().numpy() for x in (*outputs, *grads, *layer.buffers())]


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_layer_agrees_on_pytorchs_samples(info):
    kind = functools.reduce(getattr, info.name.split("."), wb)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for training in (False, True) if info.train_and_eval_differ else (False,):
        samples = info.module_inputs_func(info, "cpu", torch.float64, requires_grad=True, training=training)
        for sample in samples[:: max(1, len(samples) // 12)]:
            made, called = sample.constructor_input, sample.forward_input
            if called is None:
                continue
            theirs = info.module_cls(*made.args, **made.kwargs).double().train(training)
            layer = kind(*ours(made.args), **ours(made.kwargs)).double().train(training)
            if any(word in type(m).__name__ for m in theirs.modules() for word in RANDOM):
                theirs.eval(), layer.eval()
            args, kwargs = ours(called.args), ours(called.kwargs)
            if info.is_lazy:
                theirs(*called.args, **called.kwargs), layer(*args, **kwargs)
                assert type(layer).__name__ == type(theirs).__name__
            layer.load_state_dict(ours(theirs.state_dict()))
            expected = results(torch, theirs, *tree_map_only(torch.Tensor, leaf, (called.args, called.kwargs)))
            for found, wanted in zip(results(wb, layer, args, kwargs), expected, strict=True):
                np.testing.assert_allclose(found, wanted, 1e-7, 1e-9, err_msg=sample.desc, strict=True)
