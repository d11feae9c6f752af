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
