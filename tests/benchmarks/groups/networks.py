"""Full-size networks, compiled, beside ONNX Runtime and PyTorch."""

import functools
import io
import math
import warnings

import architectures
from harness import Workload
from models import train_step


def initialised(lib, model):
    """The same weights in every library, which keep activations near 1."""
    with lib.t.no_grad():
        for seed, x in enumerate(model.parameters()):
            noise = lib.randn(*x.shape, seed=seed % 3)
            x.copy_(noise * math.prod(x.shape[1:]) ** -0.5 if x.ndim > 1 else x * (x == 1) + noise * 0.1)
    return model


def on_onnx_runtime(lib, model, x):
    import onnxruntime

    with warnings.catch_warnings(action="ignore"):
        lib.t.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)
    options, inputs = onnxruntime.SessionOptions(), {"x": x.numpy()}
    options.intra_op_num_threads = lib.t.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or it would spin in the next one's round.
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, inputs)[0]


def inference(make, *shape):
    def setup(lib):
        model, x = initialised(lib, make(lib.t)).eval(), lib.randn(*shape)
        if lib.variant == "onnxruntime":
            return on_onnx_runtime(lib, model, x)
        return functools.partial(lib.t.no_grad()(lib.compile(model).__call__), x)

    return setup


def resnet_18_step(lib):
    model = initialised(lib, architectures.resnet(lib.t, 18))
    optimizer = lib.t.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    return train_step(lib, model, optimizer, lib.randn(8, 3, 224, 224), lib.labels(1000, 8))


RESNET_18, RESNET_50 = (functools.partial(architectures.resnet, depth=depth) for depth in (18, 50))
# The network, the batch size, and the target.
IMAGES = {
    "ResNet-18": [(RESNET_18, 4, 1.3), (RESNET_18, 1, None)],
    "ViT-B/32": [(architectures.vit_b_32, 1, 1), (architectures.vit_b_32, 8, None)],
    "MobileNetV3-small": [(architectures.mobilenet_v3_small, 1, 0.85), (architectures.mobilenet_v3_small, 16, None)],
    "ResNet-50": [(RESNET_50, 2, None)],
    "ConvNeXt-T": [(architectures.convnext_tiny, 2, None)],
    "U-Net": [(architectures.unet, 1, None)],
}
WORKLOADS = [
    *(
        Workload(f"{name}, batch {batch}", inference(make, batch, 3, 224, 224), {"onnxruntime": target}, "wb.compile")
        for name, rows in IMAGES.items()
        for make, batch, target in rows
    ),
    Workload(
        "BERT-sized encoder, 2 × 128",
        inference(architectures.encoder, 2, 128, 768),
        {"onnxruntime": None},
        "wb.compile",
    ),
    Workload("ResNet-18 train step, batch 8", resnet_18_step, {"torch": 1.5}, "wb.compile"),
    Workload("ResNet-18 train step, batch 8, eager", resnet_18_step, {"torch": None}),
    Workload("ResNet-18, batch 4, eager", inference(RESNET_18, 4, 3, 224, 224), {"torch": None}),
    Workload(
        "ResNet-18, cold compile", inference(RESNET_18, 4, 3, 224, 224), {"inductor": 10}, "wb.compile", "compile"
    ),
]
