"""Small models of the usual kinds, written once for both libraries, and ways to read what the views say of them."""

import numpy as np

import tensor_workbench as wb
from tensor_workbench._traces.display import payload


def view(trace, name=None):
    return next(found for found in payload(trace)["views"] if found["id"] == (name or trace.view))


def finding(trace, name=None):
    return view(trace, name)["finding"]


def layers(trace):
    return {event.name: event.data for event in trace.events if event.kind == "layer"}


def normal(t, *shape, seed=0):
    """The same numbers in both libraries."""
    return t.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def integers(t, below, *shape):
    return t.tensor(np.random.default_rng(0).integers(0, below, shape))


def seeded(t, model):
    """Give a model the same weights in both libraries."""
    with t.no_grad():
        for seed, weight in enumerate(model.parameters()):
            if weight.ndim > 1:
                weight.copy_(normal(t, *weight.shape, seed=seed) * weight[0].numel() ** -0.5)
            elif float(weight.min()) != 1:
                weight.copy_(normal(t, *weight.shape, seed=seed) * 0.02)
    return model


def train(t, model, x, steps=3, optimizer=None, view="values"):
    """Record a few steps of classifying `x`."""
    optimizer = optimizer or t.optim.Adam(model.parameters(), 1e-3)
    with wb.trace(view=view) as trace:
        for _ in range(steps):
            optimizer.zero_grad()
            scores = model(x).flatten(0, -2)
            labels = integers(t, scores.shape[-1], len(scores)).to(scores.device)
            t.nn.functional.cross_entropy(scores.float(), labels).backward()
            optimizer.step()
    return trace


def mlp(t, depth=3, width=64, activation="ReLU"):
    nn = t.nn
    hidden = [layer for _ in range(depth) for layer in (nn.Linear(width, width), getattr(nn, activation)())]
    return nn.Sequential(*hidden, nn.Linear(width, 10))


def gpt(t, depth=3, width=32, vocabulary=50, wide=None):
    """Its embedding and its head are tied. The block numbered `wide` has a far larger MLP."""
    nn, F = t.nn, t.nn.functional

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

        def forward(self, x):
            q, k, v = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
            return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))

    class Block(nn.Module):
        def __init__(self, hidden):
            super().__init__()
            self.norm1, self.attention, self.norm2 = nn.LayerNorm(width), Attention(), nn.LayerNorm(width)
            self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

        def forward(self, x):
            x = x + self.attention(self.norm1(x))
            return x + self.mlp(self.norm2(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(vocabulary, width)
            self.blocks = nn.ModuleList(Block(width * (64 if i == wide else 4)) for i in range(depth))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
            self.head.weight = self.embed.weight
            self.run = lambda block, x: block(x)

        def forward(self, ids):
            x = self.embed(ids) * width**0.5
            for block in self.blocks:
                x = self.run(block, x)
            return self.head(self.norm(x))

    return GPT() if t.get_default_device().type == "meta" else seeded(t, GPT())


def resnet(t, stages=(8, 8, 8, 16, 16)):
    nn = t.nn

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
            self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
            self.relu = nn.ReLU(inplace=True)
            self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else None

        def forward(self, x):
            out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            out += x if self.shortcut is None else self.shortcut(x)
            return self.relu(out)

    blocks = nn.Sequential(*map(Block, stages, stages[1:]))
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(stages[-1], 10)]
    return nn.Sequential(nn.Conv2d(3, stages[0], 3, padding=1), nn.ReLU(), blocks, *head)


def unet(t):
    nn, F = t.nn, t.nn.functional

    def double(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU())

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down1, self.down2, self.middle = double(3, 4), double(4, 8), double(8, 8)
            self.up2, self.up1, self.head = double(16, 4), double(8, 4), nn.Conv2d(4, 5, 1)

        def forward(self, x):
            first = self.down1(x)
            second = self.down2(F.max_pool2d(first, 2))
            x = self.middle(F.max_pool2d(second, 2))
            x = self.up2(t.cat([F.interpolate(x, scale_factor=2), second], 1))
            x = self.up1(t.cat([F.interpolate(x, scale_factor=2), first], 1))
            return self.head(x).movedim(1, -1)

    return UNet()


def lstm(t):
    nn = t.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm, self.head = nn.Embedding(50, 16), nn.LSTM(16, 24, 2), nn.Linear(24, 5)

        def forward(self, ids):
            return self.head(self.lstm(self.embed(ids))[0])

    return Tagger()


def encoder(t):
    layer = t.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    return t.nn.Sequential(t.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), t.nn.Linear(32, 5))


# Each makes a model and a batch for it.
HEALTHY = {
    "mlp": lambda t: (mlp(t, 6), normal(t, 64, 64)),
    "tanh": lambda t: (mlp(t, 4, activation="Tanh"), normal(t, 64, 64)),
    "gpt": lambda t: (gpt(t), integers(t, 50, 4, 12)),
    "resnet": lambda t: (resnet(t), normal(t, 4, 3, 8, 8)),
    "unet": lambda t: (unet(t), normal(t, 2, 3, 8, 8)),
    "lstm": lambda t: (lstm(t), integers(t, 50, 6, 4)),
    "encoder": lambda t: (encoder(t), normal(t, 4, 8, 32)),
}
