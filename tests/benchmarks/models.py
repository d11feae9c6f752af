"""Train steps that several groups share. Each is compiled whole in a compiling variant."""


def train_step(lib, model, optimizer, x, y):
    def step(x, y):
        optimizer.zero_grad()
        loss = lib.t.nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = lib.compile(step)
    return lambda: step(x, y)


def mlp_step(lib):
    nn = lib.t.nn
    model = lib.seeded(nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)))
    # A small rate keeps the model from fitting its one batch, after which the gradients would be subnormal.
    optimizer = lib.t.optim.Adam(model.parameters(), lr=1e-6)
    return train_step(lib, model, optimizer, lib.randn(128, 784), lib.labels(10, 128))


def cnn_step(lib):
    nn = lib.t.nn
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU()]
    model = lib.seeded(nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4096, 10)))
    optimizer = lib.t.optim.Adam(model.parameters(), lr=1e-6)
    return train_step(lib, model, optimizer, lib.randn(64, 3, 32, 32), lib.labels(10, 64))


def resnet_step(lib):
    """Three residual stages with batch norm, on 32 images of 32 × 32."""
    nn = lib.t.nn

    def convolution(inputs, outputs, kernel=3, stride=1):
        layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs)
            self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

        def forward(self, x):
            return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()

    blocks = [Block(32, 32, 1), Block(32, 64, 2), Block(64, 128, 2)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    model = lib.seeded(nn.Sequential(convolution(3, 32), nn.ReLU(), *blocks, *head))
    optimizer = lib.t.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    return train_step(lib, model, optimizer, lib.randn(32, 3, 32, 32), lib.labels(10, 32))


def llama_step(lib, layers=4, width=128, length=128, batch=16, heads=4, vocabulary=256):
    """RMS norm, rotary positions and a gated MLP."""
    t, nn, F = lib.t, lib.t.nn, lib.t.nn.functional
    size, hidden = width // heads, width * 11 // 4
    angles = t.outer(t.arange(length).float(), 10_000 ** (-t.arange(0, size, 2) / size))
    cos, sin = angles.cos(), angles.sin()

    def rotated(x):
        real, imaginary = x.chunk(2, dim=-1)
        return t.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.RMSNorm(width), nn.RMSNorm(width)
            self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
            self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
            self.down = nn.Linear(hidden, width, bias=False)

        def forward(self, x):
            h = self.norm1(x)
            q, k, v = (f(h).view(batch, length, heads, -1).transpose(1, 2) for f in (self.query, self.key, self.value))
            mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            h = self.norm2(x)
            return x + self.down(F.silu(self.gate(h)) * self.up(h))

    head = [nn.RMSNorm(width), nn.Linear(width, vocabulary, bias=False)]
    model = lib.seeded(nn.Sequential(nn.Embedding(vocabulary, width), *(Block() for _ in range(layers)), *head))
    x, y = (lib.labels(vocabulary, batch, length, seed=seed) for seed in (0, 1))
    return train_step(lib, model, t.optim.AdamW(model.parameters(), lr=1e-6), x, y)


def gpt_step(lib, layers=4, width=128, length=128, batch=16, heads=4, vocabulary=256):
    nn, F = lib.t.nn, lib.t.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x):
            parts = self.qkv(self.norm1(x)).split(width, dim=-1)
            q, k, v = (part.view(batch, length, heads, -1).transpose(1, 2) for part in parts)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Parameter(lib.t.zeros(length, width))
            blocks = [Block() for _ in range(layers)]
            self.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))

        def forward(self, x):
            return self.body(self.tokens(x) + self.places)

    model = lib.seeded(GPT())
    x, y = (lib.labels(vocabulary, batch, length, seed=seed) for seed in (0, 1))
    return train_step(lib, model, lib.t.optim.AdamW(model.parameters(), lr=1e-6), x, y)


def jax_gpt_step(lib, layers=4, width=128, length=128, batch=16, heads=4, vocabulary=256):
    """`gpt_step` as a pure function, from the same weights."""
    jax, xp = lib.t, lib.t.numpy
    block = [(width,)] * 4
    for inputs, outputs in ((1, 3), (1, 1), (1, 4), (4, 1)):
        block += [(outputs * width, inputs * width), (outputs * width,)]
    shapes = [
        (length, width),
        (vocabulary, width),
        *block * layers,
        (width,),
        (width,),
        (vocabulary, width),
        (vocabulary,),
    ]
    weights = [lib.randn(*shape, seed=seed) * shape[-1] ** -0.5 for seed, shape in enumerate(shapes)]

    def norm(x, weight, bias):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias

    def linear(x, weight, bias):
        return x @ weight.T + bias

    def loss(weights, x, y):
        h = weights[1][x] + weights[0]
        for start in range(2, len(weights) - 4, len(block)):
            norm1, norm2, qkv, out, up, down = (weights[i : i + 2] for i in range(start, start + len(block), 2))
            q, k, v = (z.reshape(batch, length, heads, -1) for z in xp.split(linear(norm(h, *norm1), *qkv), 3, -1))
            h += linear(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(h.shape), *out)
            h += linear(jax.nn.gelu(linear(norm(h, *norm2), *up), approximate=False), *down)
        scores = jax.nn.log_softmax(linear(norm(h, *weights[-4:-2]), *weights[-2:]))
        return -xp.take_along_axis(scores, y[..., None], -1).mean()

    def step(weights, means, squares, count, x, y):
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        means = [0.9 * mean + 0.1 * g for mean, g in zip(means, gradients, strict=True)]
        squares = [0.999 * square + 0.001 * g * g for square, g in zip(squares, gradients, strict=True)]
        weights = [
            w * (1 - 1e-8) - 1e-6 / (1 - 0.9**count) * mean / (xp.sqrt(square / (1 - 0.999**count)) + 1e-8)
            for w, mean, square in zip(weights, means, squares, strict=True)
        ]
        return value, (weights, means, squares, count + 1)

    step, zeros = lib.compile(step), [xp.zeros_like(w) for w in weights]
    state, (x, y) = (
        (weights, zeros, zeros, xp.ones(())),
        (lib.labels(vocabulary, batch, length, seed=s) for s in (0, 1)),
    )

    def call():
        nonlocal state
        value, state = step(*state, x, y)
        return value

    return call
