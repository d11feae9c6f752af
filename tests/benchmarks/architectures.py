"""Well-known networks at full size, for any library with PyTorch's `nn`. Each is given that library's module."""


def _convolution(nn, inputs, outputs, kernel, stride=1, groups=1, activation=None):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), *([activation()] if activation else []))


def _residual(nn, body, shortcut=None, after=None):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.shortcut, self.after = nn.Sequential(*body), shortcut, after

        def forward(self, x):
            y = self.body(x) + (x if self.shortcut is None else self.shortcut(x))
            return y if self.after is None else self.after(y)

    return Residual()


def _applying(nn, function, *parts):
    class Applying(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleList(parts)

        def forward(self, x):
            return function(x, *self.parts)

    return Applying()


def resnet(t, depth):
    nn, width = t.nn, 64
    layers = [_convolution(nn, 3, 64, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)]
    for stage, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        for block in range(blocks):
            inner, stride = 64 << stage, 2 if stage and not block else 1
            outputs = inner if depth == 18 else 4 * inner
            body = [_convolution(nn, width, inner, 1, activation=nn.ReLU)] * (depth == 50)
            body += [_convolution(nn, inner if depth == 50 else width, inner, 3, stride, activation=nn.ReLU)]
            body += [_convolution(nn, inner, outputs, 3 if depth == 18 else 1)]
            shortcut = _convolution(nn, width, outputs, 1, stride) if width != outputs else None
            layers.append(_residual(nn, body, shortcut, nn.ReLU()))
            width = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def mobilenet_v3_small(t):
    nn, width = t.nn, 16
    layers = [_convolution(nn, 3, 16, 3, 2, activation=nn.Hardswish)]
    # The kernel, the expanded and the squeezed channels, the outputs and the stride.
    blocks = [(3, 16, 8, 16, 2), (3, 72, 0, 24, 2), (3, 88, 0, 24, 1), (5, 96, 24, 40, 2), *[(5, 240, 64, 40, 1)] * 2]
    blocks += [(5, 120, 32, 48, 1), (5, 144, 40, 48, 1), (5, 288, 72, 96, 2), *[(5, 576, 144, 96, 1)] * 2]
    for number, (kernel, wide, narrow, outputs, stride) in enumerate(blocks):
        activation = nn.ReLU if number < 3 else nn.Hardswish
        body = [_convolution(nn, width, wide, 1, activation=activation)] * (wide != width)
        body += [_convolution(nn, wide, wide, kernel, stride, wide, activation)]
        if narrow:
            gate = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, wide, 1)]
            body.append(_applying(nn, lambda x, gate: x * gate(x), nn.Sequential(*gate, nn.Hardsigmoid())))
        body.append(_convolution(nn, wide, outputs, 1))
        layers.append(_residual(nn, body) if (stride, width) == (1, outputs) else nn.Sequential(*body))
        width = outputs
    layers += [_convolution(nn, width, 576, 1, activation=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000))


def convnext_tiny(t):
    nn = t.nn

    def along_channels(*layers):
        return _applying(nn, lambda x, f: f(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.Sequential(*layers))

    layers = [nn.Conv2d(3, 96, 4, 4), along_channels(nn.LayerNorm(96))]
    for width, blocks in ((96, 3), (192, 3), (384, 9), (768, 3)):
        layers += [along_channels(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)] * (width > 96)
        for _ in range(blocks):
            mlp = [nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
            layers.append(_residual(nn, [nn.Conv2d(width, width, 7, padding=3, groups=width), along_channels(*mlp)]))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(768), nn.Linear(768, 1000))


def unet(t, widths=(32, 64, 128, 256, 512)):
    nn = t.nn

    def pair(inputs, outputs):
        return [_convolution(nn, n, outputs, 3, activation=nn.ReLU) for n in (inputs, outputs)]

    def level(inputs, width, *deeper):
        if not deeper:
            return pair(inputs, width)
        below = nn.Sequential(nn.MaxPool2d(2), *level(width, *deeper), nn.ConvTranspose2d(deeper[0], width, 2, 2))
        skip = _applying(nn, lambda x, below: t.cat([below(x), x], 1), below)
        return [*pair(inputs, width), skip, *pair(2 * width, width)]

    return nn.Sequential(*level(3, *widths), nn.Conv2d(widths[0], 1, 1))


def encoder(t, layers=12, width=768, heads=12):
    """As large as BERT's and ViT-B's."""
    nn = t.nn

    def attend(x, into, out):
        query, key, value = into(x).view(*x.shape[:2], 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
        return out(nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))

    blocks = []
    for _ in range(layers):
        attention = _applying(nn, attend, nn.Linear(width, 3 * width), nn.Linear(width, width))
        mlp = [nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        blocks += [_residual(nn, [nn.LayerNorm(width), attention]), _residual(nn, mlp)]
    return nn.Sequential(*blocks, nn.LayerNorm(width))


def vit_b_32(t):
    nn = t.nn

    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.positions = nn.Parameter(t.zeros(1, 1, 768)), nn.Parameter(t.zeros(1, 50, 768))

        def forward(self, x):
            return t.cat([self.first.expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1) + self.positions

    head = _applying(nn, lambda x, linear: linear(x[:, 0]), nn.Linear(768, 1000))
    return nn.Sequential(nn.Conv2d(3, 768, 32, 32), Tokens(), encoder(t), head)
