"""Programs as people write them: with Python effects, changing sizes and branches on data.

Each takes a `Library` and gives a function of no arguments, whose first result is the same in every library.
"""

import itertools
import math
import types

import numpy as np


def modules(t):
    """Small layers in plain style, for either library."""
    nn, F = t.nn, t.nn.functional

    class Attention(nn.Module):
        def __init__(self, width, heads, cached=False):
            super().__init__()
            self.heads, self.cached, self.keys, self.values = heads, cached, None, None
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

        def forward(self, x):
            B, T, C = x.shape
            q, k, v = (y.view(B, T, self.heads, C // self.heads).transpose(1, 2) for y in self.qkv(x).chunk(3, -1))
            if self.cached:
                if self.keys is not None:
                    k, v = t.cat([self.keys, k], 2), t.cat([self.values, v], 2)
                self.keys, self.values = k, v
            weights = (q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])).softmax(-1)
            return self.out((weights @ v).transpose(1, 2).reshape(B, T, C))

    class Block(nn.Module):
        def __init__(self, width, heads, cached=False):
            super().__init__()
            self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
            self.attention = Attention(width, heads, cached)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x):
            x = x + self.attention(self.first(x))
            return x + self.mlp(self.second(x))

    class Encoder(nn.Module):
        def __init__(self, width=64, depth=2, classes=10, words=500):
            super().__init__()
            self.words, self.places = nn.Embedding(words, width), nn.Embedding(128, width)
            self.blocks = nn.ModuleList(Block(width, 4) for _ in range(depth))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

        def forward(self, tokens):
            x = self.words(tokens) + self.places(t.arange(tokens.shape[1]))
            for block in self.blocks:
                x = block(x)
            return self.head(self.norm(x).mean(1))

    class RMSNorm(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.weight = nn.Parameter(t.ones(width))

        def forward(self, x):
            return x * t.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight

    class LlamaBlock(nn.Module):
        def __init__(self, width, heads):
            super().__init__()
            self.heads, self.first, self.second = heads, RMSNorm(width), RMSNorm(width)
            self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
            self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
            self.down = nn.Linear(3 * width, width, bias=False)

        def forward(self, x, cos, sin):
            def rotated(y):
                low, high = y.chunk(2, -1)
                return y * cos + t.cat([-high, low], -1) * sin

            B, T, _ = x.shape
            h = self.first(x)
            q, k, v = (f(h).view(B, T, self.heads, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
            mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
            x = x + self.o(mixed.transpose(1, 2).reshape(B, T, -1))
            h = self.second(x)
            return x + self.down(F.silu(self.gate(h)) * self.up(h))

    class Llama(nn.Module):
        def __init__(self, width=128, depth=3, heads=4, words=512, length=64):
            super().__init__()
            self.words, self.norm = nn.Embedding(words, width), RMSNorm(width)
            self.blocks = nn.ModuleList(LlamaBlock(width, heads) for _ in range(depth))
            self.head = nn.Linear(width, words, bias=False)
            angles = t.outer(t.arange(length).float(), 1e4 ** -t.linspace(0, 1, width // heads // 2)).repeat(1, 2)
            self.register_buffer("cos", angles.cos())
            self.register_buffer("sin", angles.sin())

        def forward(self, tokens):
            x = self.words(tokens)
            for block in self.blocks:
                x = block(x, self.cos[: x.shape[1]], self.sin[: x.shape[1]])
            return self.head(self.norm(x))

    class Residual(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
            self.norm1, self.norm2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x):
            out = self.norm2(self.second(self.relu(self.norm1(self.first(x)))))
            out += x
            return self.relu(out)

    def resnet():
        stem = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), Residual(16), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        return nn.Sequential(*stem, Residual(32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))

    def mlp(*widths, activation=nn.Tanh):
        layers = [part for a, b in itertools.pairwise(widths) for part in (nn.Linear(a, b), activation())]
        return nn.Sequential(*layers[:-1])

    return types.SimpleNamespace(Block=Block, Encoder=Encoder, Llama=Llama, resnet=resnet, mlp=mlp)


def _trained_outside(lib, model, x, labels):
    optimizer, fast = lib.t.optim.AdamW(model.parameters(), 1e-4), lib.compile(model)

    def step():
        optimizer.zero_grad()
        loss = lib.t.nn.functional.cross_entropy(fast(x).flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def llama_module(lib):
    return _trained_outside(lib, lib.seeded(modules(lib.t).Llama()), lib.labels(512, 4, 64), lib.labels(512, 256))


def resnet_module(lib):
    return _trained_outside(lib, lib.seeded(modules(lib.t).resnet()), lib.randn(16, 3, 32, 32), lib.labels(10, 16))


def step_with_effects(lib):
    t, model = lib.t, lib.seeded(modules(lib.t).Encoder())
    optimizer = t.optim.AdamW(model.parameters(), 1e-4)
    schedule = t.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100_000)
    tokens, labels, log = lib.labels(500, 8, 32), lib.labels(10, 8), types.SimpleNamespace(losses=[], steps=0)

    @lib.compile
    def step(tokens, labels):
        optimizer.zero_grad()
        loss = t.nn.functional.cross_entropy(model(tokens), labels)
        loss.backward()
        t.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        log.losses.append(loss.item())
        log.steps += 1
        return log.losses[-1]

    return lambda: step(tokens, labels)


def changing_shapes(lib):
    """Each call is eight requests. A batch size and length comes again only after nearly a thousand others."""
    model, rng = lib.compile(lib.seeded(modules(lib.t).Encoder()).eval()), np.random.default_rng(0)
    sizes = rng.permutation(list(itertools.product(range(1, 11), range(4, 100))))
    requests = itertools.cycle([lib.labels(500, *map(int, size)) for size in sizes])

    def serve():
        with lib.t.no_grad():
            return [model(next(requests)) for _ in range(8)]

    return serve


def generation(lib):
    t, made = lib.t, modules(lib.t)
    blocks = lib.seeded(t.nn.Sequential(*(made.Block(64, 4, cached=True) for _ in range(3)))).eval()
    fast, prompts = lib.compile(blocks), itertools.cycle([lib.randn(1, n, 64) for n in range(4, 400, 13)])

    def generate():
        for block in blocks:
            block.attention.keys = block.attention.values = None
        with t.no_grad():
            x = next(prompts)
            for _ in range(48):
                x = fast(x)[:, -1:].tanh()
        return x

    return generate


def solver(lib):
    t, root = lib.t, lib.randn(100, 100)
    matrix, b = root @ root.T / 100 + 0.1 * t.eye(100), lib.randn(100, seed=1)

    @lib.compile
    def conjugate_gradients(matrix, b):
        x, r = t.zeros_like(b), b.clone()
        p, size = r.clone(), r @ r
        for _ in range(200):
            moved = matrix @ p
            step = size / (p @ moved)
            x, r = x + step * p, r - step * moved
            new = r @ r
            if new.sqrt() < 1e-4:
                break
            p, size = r + new / size * p, new
        return x

    return lambda: conjugate_gradients(matrix, b)


def spectral(lib):
    t, x = lib.t, lib.randn(16, 128)

    @lib.compile
    def whitened(x):
        x = (x - x.mean(-1, keepdim=True)) * t.linspace(0, math.pi, x.shape[-1]).sin()
        power = (t.fft.rfft(x).abs() ** 2 + 1).log()
        power = (power - power.mean(-1, keepdim=True)).tanh()
        root = t.linalg.cholesky(power @ power.T / power.shape[-1] + 0.1 * t.eye(len(x)))
        return (root.diagonal().log().sum() * 2 + (root * root).sum(-1).sqrt()).sigmoid()

    return lambda: whitened(x)
