"""The smallest model of each of timm's families, and of each of torchvision's for classification and segmentation."""

import functools
import re

import timm
import torch
import torchvision
from either import fill, forward_and_backward, noise

_SMALL_FIRST = "test atto femto zepto pico nano xxs xxt xx_small 025 035 050 xs tiny _ti t0 b0 n0 m0 a0 _t small _s"


def _likely_size(name):
    """Names say roughly how large a model is, and building every one to count its weights would take an hour."""
    rank = next((i for i, word in enumerate(_SMALL_FIRST.split()) if word in name), len(_SMALL_FIRST))
    huge = any(word in name for word in ("large", "huge", "giant", "xl", "384", "512"))
    return huge, rank, [int(number) for number in re.findall(r"\d+", name)], name


def _check(model, side):
    """Two images, since with one PyTorch can get the gradient of a batch norm before a transpose wrong."""
    output = fill(model).eval()(torch.from_numpy(noise("image", 2, 3, side, side)))
    return forward_and_backward(model, output["out"] if isinstance(output, dict) else output)


def _from_timm(family):
    name = min(timm.list_models(module=family), key=_likely_size)
    if family.endswith("_sam"):  # Made for images of 1024 × 1024.
        return _check(timm.create_model(name, num_classes=10, img_size=224), 224)
    model = timm.create_model(name, num_classes=10)
    settings = model.pretrained_cfg
    flexible = not settings.get("fixed_input_size") and settings["input_size"]
    side = settings.get("min_input_size", (3, 96, 96))[-1] if flexible else settings["input_size"][-1]
    return _check(model, side)


def _from_torchvision(name):
    options = (
        {"weights_backbone": None} if name in torchvision.models.list_models(torchvision.models.segmentation) else {}
    )
    model = torchvision.models.get_model(name, num_classes=10, **options)
    return _check(model, 224 if "vit" in name else 96)


def _transforms():
    from torchvision import transforms, tv_tensors
    from torchvision.transforms import v2

    pixels = torch.from_numpy((noise("pixels", 3, 40, 50) * 50 + 128).clip(0, 255)).byte()
    scaling = ([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])
    older = [transforms.ToPILImage(), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(*scaling)]
    newer = [v2.ToDtype(torch.float32, True), v2.Resize(24), v2.RandomHorizontalFlip(1), v2.GaussianBlur(3, 1.0)]
    boxes = tv_tensors.BoundingBoxes([[4.0, 6, 20, 30]], format="XYXY", canvas_size=(40, 50))
    sample = v2.Compose([*newer, v2.RandomRotation((20, 20), v2.InterpolationMode.BILINEAR)])(
        {"image": tv_tensors.Image(pixels), "boxes": boxes}
    )
    assert isinstance(sample["boxes"], tv_tensors.BoundingBoxes)
    return {"older": transforms.Compose(older)(pixels).numpy()} | {key: value.numpy() for key, value in sample.items()}


def cases(names):
    found = {f"timm-{family}": functools.partial(_from_timm, family) for family in timm.list_modules()}
    found["torchvision-transforms"], families = _transforms, {}
    for package in (torchvision.models, torchvision.models.segmentation):
        for name in torchvision.models.list_models(package):
            families.setdefault(torchvision.models.get_model_builder(name).__module__.rpartition(".")[2], []).append(
                name
            )
    for family, members in families.items():
        found[f"torchvision-{family}"] = functools.partial(_from_torchvision, min(members, key=_likely_size))
    return [(name, case) for name, case in found.items() if not names or {name, name.partition("-")[0]} & set(names)]
