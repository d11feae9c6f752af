"""A small model of each of timm's families, and of each of torchvision's."""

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


def _detect(name, options):
    """The best few detections."""
    options |= {} if name.startswith("ssd") else {"min_size": 96, "max_size": 96}
    few = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5} if "rcnn" in name else {"detections_per_img": 5}
    threshold = {"box_score_thresh" if "rcnn" in name else "score_thresh": 0.0}
    model = fill(torchvision.models.get_model(name, num_classes=3, **options, **few, **threshold)).eval()
    found = model(list(torch.from_numpy(noise("image", 2, 3, 96, 96))))[1]
    return forward_and_backward(model, found["scores"]) | {"boxes": found["boxes"].detach().numpy()}


def _operators():
    image = torch.from_numpy(noise("image", 2, 3, 9, 12)).requires_grad_()
    corners = torch.from_numpy(noise("boxes", 40, 2, 2)).mul(4).add(9).clamp(0, 18).sort(1).values.flatten(1)
    boxes = [corners[:4], corners[4:7]]
    pooled = torch.stack(
        [torchvision.ops.roi_align(image, boxes, (2, 3), 0.5, n, aligned) for n in (-1, 2) for aligned in (False, True)]
    )
    pooled.square().sum().backward()
    kept = torchvision.ops.nms(corners, torch.from_numpy(noise("scores", 40)), 0.2)
    return {"pooled": pooled.detach().numpy(), "gradient": image.grad.numpy(), "kept": kept.numpy()}


def _plain_nms(boxes, scores, threshold):
    kept = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        if not (torchvision.ops.box_iou(boxes[i, None], boxes[kept]) > threshold).any():
            kept.append(i)
    return torch.tensor(kept, dtype=torch.int64)


if not torchvision.extension._has_ops():  # Beside this PyTorch. It falls back on Python for roi_align by itself.
    torchvision.ops.boxes.nms = torchvision.ops.nms = _plain_nms


def _from_torchvision(name):
    package = torchvision.models.get_model_builder(name).__module__.split(".")[2]
    options = {"weights_backbone": None} if package in ("detection", "segmentation") else {}
    if package == "optical_flow":
        model, pair = (
            fill(torchvision.models.get_model(name)).eval(),
            torch.from_numpy(noise("pair", 2, 2, 3, 128, 128)),
        )
        return forward_and_backward(model, model(*pair, num_flow_updates=2)[-1])
    if package == "detection":
        return _detect(name, options)
    model = torchvision.models.get_model(name, num_classes=10, **options)
    if package == "video":
        shape = (1, 3, 16, 224, 224) if name.startswith(("mvit", "s3d")) else (2, 3, 4, 32, 32)
        return forward_and_backward(model, fill(model).eval()(torch.from_numpy(noise("video", *shape))))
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
    found |= {"transforms": _transforms, "operators": _operators}
    models, families = torchvision.models, {}
    for package in (models, models.detection, models.optical_flow, models.segmentation, models.video):
        for name in torchvision.models.list_models(package):
            family = models.get_model_builder(name).__module__.removeprefix("torchvision.models.")
            families.setdefault(family, []).append(name)
    for family, members in families.items():
        found[f"torchvision-{family}"] = functools.partial(_from_torchvision, min(members, key=_likely_size))
    return [(name, case) for name, case in found.items() if not names or {name, name.partition("-")[0]} & set(names)]
