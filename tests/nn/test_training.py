"""Whole models, trained from the same weights here and in PyTorch."""

import functools

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")
STEPS, CLASSES = 8, 5


def resnet(lib):
    nn = lib.nn

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.body = nn.Sequential(
                *(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)),
                *(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)),
            )
            self.skip = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride)

        def forward(self, x):
            out = self.body(x)
            out += self.skip(x)
            return out.relu()

    stem = (nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(3, 2, 1))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, CLASSES))
    model = nn.Sequential(*stem, Block(4, 4, 1), Block(4, 8, 2), *head)
    return model, lib.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-3)


def language_model(lib, kind):
    nn = lib.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(CLASSES, 8), nn.Linear(8, CLASSES)
            self.head.weight = self.embed.weight
            if kind == "lstm":
                self.body = nn.LSTM(8, 8, 2, batch_first=True)
            else:
                self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2)
            self.register_buffer("future", nn.Transformer.generate_square_subsequent_mask(4))

        def forward(self, tokens):
            x = self.embed(tokens)
            return self.head(self.body(x)[0] if kind == "lstm" else self.body(x, self.future))[:, -1]

    model = Model()
    return model, lib.optim.AdamW(model.parameters(), 0.02)


MODELS = {"resnet": resnet} | {kind: functools.partial(language_model, kind=kind) for kind in ("lstm", "transformer")}


def losses(lib, model, optimizer, inputs, labels, wrap=lambda step: step):
    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = lib.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    curve = [step(lib.tensor(inputs), lib.tensor(labels)).item() for _ in range(STEPS)]
    return [*curve, lib.nn.functional.cross_entropy(model.eval()(lib.tensor(inputs)), lib.tensor(labels)).item()]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", MODELS)
def test_loss_curves_agree(name, compiled):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((6, 3, 8, 8), np.float32) if name == "resnet" else rng.integers(CLASSES, size=(6, 4))
    labels = rng.integers(CLASSES, size=6)
    torch.manual_seed(0)
    theirs, ours = MODELS[name](torch), MODELS[name](wb)
    ours[0].load_state_dict({key: wb.tensor(value.numpy()) for key, value in theirs[0].state_dict().items()})
    expected = losses(torch, *theirs, inputs, labels)
    assert expected[STEPS - 1] < 0.9 * expected[0]
    np.testing.assert_allclose(
        losses(wb, *ours, inputs, labels, *[wb.compile] if compiled else []), expected, rtol=2e-4
    )
