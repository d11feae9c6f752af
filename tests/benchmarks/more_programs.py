"""Twenty programs of other kinds, to which nothing was tuned before it was written. See `programs.py`."""

import collections
import dataclasses
import itertools
import math

import numpy as np
from programs import modules


def gan(lib):
    t, F, made = lib.t, lib.t.nn.functional, modules(lib.t)
    forger = lib.seeded(made.mlp(32, 256, 256, 196, activation=t.nn.LeakyReLU))
    critic = lib.seeded(made.mlp(196, 256, 128, 1, activation=t.nn.LeakyReLU))
    optimizers = [t.optim.Adam(model.parameters(), 1e-4, (0.5, 0.999)) for model in (critic, forger)]
    real, noise = lib.randn(64, 196), lib.randn(64, 32)

    @lib.compile
    def step(real, noise, turn):
        optimizers[turn].zero_grad()
        fake = forger(noise).tanh()
        if turn:
            loss = F.softplus(-critic(fake)).mean()
        else:
            loss = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean()
        loss.backward()
        optimizers[turn].step()
        return loss.detach()

    return lambda: [step(real, noise, turn) for turn in (0, 1)]


def accumulation(lib):
    t, model = lib.t, lib.seeded(modules(lib.t).Encoder())
    optimizer, count = t.optim.SGD(model.parameters(), 1e-3, 0.9), itertools.count(1)
    batches = [(lib.labels(500, 4, 48, seed=i), lib.labels(10, 4, seed=i)) for i in range(4)]

    @lib.compile
    def micro_step(tokens, labels, last):
        loss = t.nn.functional.cross_entropy(model(tokens), labels) / 4
        loss.backward()
        if last:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return lambda: [micro_step(*batch, next(count) % 4 == 0) for batch in batches]


def experts(lib):
    t, made = lib.t, modules(lib.t)
    parts = lib.seeded(
        t.nn.ModuleList([t.nn.Linear(64, 6), *(made.mlp(64, 256, 64, activation=t.nn.SiLU) for _ in range(6))])
    )
    batches = itertools.cycle([lib.randn(256, 64, seed=i) for i in range(101)])

    @lib.compile
    def mixture(x):
        weights, chosen = parts[0](x).softmax(-1).topk(2, -1)
        out = t.zeros_like(x)
        for number, expert in enumerate(parts[1:]):
            rows, slots = t.where(chosen == number)
            out = out.index_add(0, rows, expert(x[rows]) * weights[rows, slots, None])
        return out

    def step():
        parts.zero_grad()
        (loss := mixture(next(batches)).square().mean()).backward()
        return loss

    return step


def beam_search(lib):
    t = lib.t
    parts = lib.seeded(t.nn.ModuleList([t.nn.Embedding(1000, 64), t.nn.GRUCell(64, 128), t.nn.Linear(128, 1000)]))

    @lib.compile
    def search(start):
        tokens, scores, state = start.view(1, 1), t.zeros(1), t.zeros(1, 128)
        for _ in range(12):
            state = parts[1](parts[0](tokens[:, -1]), state)
            scores, best = (scores[:, None] + parts[2](state).log_softmax(-1)).flatten().topk(8)
            beams = best // 1000
            tokens, state = t.cat([tokens[beams], (best % 1000)[:, None]], 1), state[beams]
            if (tokens[:, -1] == 0).all():
                break
        return scores

    return t.no_grad()(lambda: search(t.tensor(3)))


def rollout(lib):
    t, policy = lib.t, lib.seeded(modules(lib.t).mlp(4, 64, 64, 2))
    act = lib.compile(lambda seen: policy(seen).log_softmax(-1))

    def episode():
        state, chosen = np.array([0.1, 0.0, -0.1, 0.0], np.float32), []
        for _ in range(32):
            logits = act(t.from_numpy(state))
            chosen.append(logits[action := logits.argmax().item()])
            state = 0.9 * state[[1, 2, 3, 0]] + np.float32(action - 0.5)
        policy.zero_grad()
        (loss := -(t.stack(chosen) * t.linspace(1, 0, 32)).sum()).backward()
        return loss

    return episode


def recurrent_cell(lib):
    t, layer = lib.t, lib.seeded(lib.t.nn.Linear(32 + 96, 4 * 96))
    sequences = itertools.cycle([lib.randn(length, 16, 32) for length in (20, 31, 25, 28, 22)])

    @lib.compile
    def encode(steps):
        h = c = t.zeros(16, 96)
        for x in steps:
            i, f, g, o = layer(t.cat([x, h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h

    def step():
        layer.zero_grad()
        (loss := encode(next(sequences)).square().mean()).backward()
        return loss

    return step


def physics_informed(lib):
    t, model = lib.t, lib.seeded(modules(lib.t).mlp(2, 48, 48, 48, 1))
    optimizer, points = t.optim.Adam(model.parameters(), 1e-4), lib.randn(512, 2)

    @lib.compile
    def step(points):
        points = points.detach().requires_grad_()
        u = model(points)
        (first,) = t.autograd.grad(u.sum(), points, create_graph=True)
        (second,) = t.autograd.grad(first[:, 0].sum(), points, create_graph=True)
        loss = (first[:, 1] + u[:, 0] * first[:, 0] - 0.01 * second[:, 0]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return lambda: step(points)


def message_passing(lib):
    t, made = lib.t, modules(lib.t)
    layers = lib.seeded(t.nn.ModuleList(made.mlp(96, 48, 48, activation=t.nn.ReLU) for _ in range(3)))
    sizes = np.random.default_rng(0).integers(80, 400, 211).tolist()
    graphs = itertools.cycle([(lib.randn(n, 48), lib.labels(n, 2, 4 * n + i)) for i, n in enumerate(sizes)])

    @lib.compile
    def embed(x, edges):
        source, target = edges
        degree = t.zeros(len(x)).index_add(0, target, t.ones(len(target))).clamp(min=1)[:, None]
        for layer in layers:
            messages = layer(t.cat([x[source], x[target]], 1))
            x = (x + t.zeros_like(x).index_add(0, target, messages) / degree).relu()
        return x.mean(0)

    def step():
        layers.zero_grad()
        (loss := embed(*next(graphs)).square().sum()).backward()
        return loss

    return step


def mobile_classifier(lib):
    nn = lib.t.nn

    def block(a, b, stride):
        inner = [
            nn.Conv2d(a, 4 * a, 1),
            nn.BatchNorm2d(4 * a),
            nn.ReLU6(),
            nn.Conv2d(4 * a, 4 * a, 3, stride, 1, groups=4 * a),
        ]
        return nn.Sequential(*inner, nn.BatchNorm2d(4 * a), nn.Hardswish(), nn.Conv2d(4 * a, b, 1), nn.BatchNorm2d(b))

    body = [nn.Conv2d(3, 16, 3, 2, 1), block(16, 24, 2), block(24, 32, 2), block(32, 64, 2), nn.AdaptiveAvgPool2d(1)]
    model, x = (
        lib.compile(lib.seeded(nn.Sequential(*body, nn.Flatten(), nn.Linear(64, 100))).eval()),
        lib.randn(2, 3, 96, 96),
    )
    return lib.t.no_grad()(lambda: model(x))


def moving_average(lib):
    """A student learns from a teacher that follows it, and a dataclass keeps the books."""
    t, made = lib.t, modules(lib.t)
    student, teacher = (lib.seeded(made.mlp(128, 512, 512, 64, activation=t.nn.GELU)) for _ in range(2))
    optimizer, views = t.optim.AdamW(student.parameters(), 1e-4), [lib.randn(128, 128, seed=i) for i in (1, 2)]
    books = dataclasses.make_dataclass("Books", ["steps", "losses"])(0, collections.deque(maxlen=50))

    @lib.compile
    def step(a, b):
        with t.no_grad():
            target = t.nn.functional.normalize(teacher(b), dim=-1)
        loss = (2 - 2 * (t.nn.functional.normalize(student(a), dim=-1) * target).sum(-1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        books.steps += 1
        rate = 1 - 0.01 * (1 + math.cos(books.steps / 1e4)) / 2
        with t.no_grad():
            for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
                slow.mul_(rate).add_(fast, alpha=1 - rate)
        books.losses.append(loss.detach())
        return books.losses[-1]

    return lambda: step(*views)


def diffusion_sampler(lib):
    t, model = lib.t, lib.seeded(modules(lib.t).mlp(64 + 16, 256, 256, 64, activation=lib.t.nn.SiLU))
    rates, start = np.linspace(0.02, 1e-3, 20).tolist(), lib.randn(128, 64)

    @lib.compile
    def denoise(x, time, rate):
        angles = time * t.exp(-t.arange(8) / 2)
        noise = model(t.cat([x, t.cat([angles.sin(), angles.cos()]).expand(len(x), -1)], 1))
        return ((x - rate**0.5 * noise) / (1 - rate) ** 0.5).clamp(-3, 3)

    def sample():
        x = start
        for time, rate in enumerate(rates):
            x = denoise(x, time, rate)
        return x

    return t.no_grad()(sample)


def k_means(lib):
    t, points = lib.t, lib.randn(2000, 16)

    @lib.compile
    def cluster(points):
        centres = points[:10]
        for _ in range(8):
            nearest = (points[:, None] - centres).square().sum(-1).argmin(1)
            sums = t.zeros_like(centres).index_add(0, nearest, points)
            moved = sums / t.bincount(nearest, minlength=10).clamp(min=1)[:, None]
            if t.allclose(moved, centres):
                break
            centres = moved
        return centres

    return lambda: cluster(points)


def adaptive_integrator(lib):
    t, field, start = lib.t, lib.seeded(modules(lib.t).mlp(8, 64, 8)), lib.randn(256, 8)

    @lib.compile
    def integrate(y):
        now, step = 0.0, 0.25
        while now < 1:
            step = min(step, 1 - now)
            first = field(y)
            second = field(y + step / 2 * first)
            third = field(y - step * first + 2 * step * second)
            error = (step / 6 * (first - 2 * second + third)).abs().max().item()
            if error < 2e-3:
                y, now = y + step / 6 * (first + 4 * second + third), now + step
            step *= 1.25 if error < 5e-4 else 0.8 if error > 2e-3 else 1
        return y

    return t.no_grad()(lambda: integrate(start))


def hamiltonian_steps(lib):
    t, x, y = lib.t, lib.randn(1000, 20), (lib.randn(1000, seed=1) > 0).float()

    def energy(w):
        return t.nn.functional.binary_cross_entropy_with_logits(x @ w, y, reduction="sum") + w.square().sum() / 2

    @lib.compile
    def leapfrog(w, momentum):
        for _ in range(10):
            w = (w + 0.01 * momentum).detach().requires_grad_()
            momentum = momentum - 0.01 * t.autograd.grad(energy(w), w)[0]
        return w.detach(), momentum

    start = lib.randn(20, seed=2) / 10, lib.randn(20, seed=3)
    return lambda: leapfrog(*start)


def box_suppression(lib):
    t, sizes = lib.t, np.random.default_rng(1).integers(200, 600, 97).tolist()
    images = itertools.cycle([lib.randn(n, 5, seed=n) for n in sizes])

    @lib.compile
    def detect(raw):
        raw = raw[raw[:, 4].sigmoid() > 0.4]
        raw = raw[raw[:, 4].argsort(descending=True)]
        low, high = raw[:, :2] - raw[:, 2:4].exp() / 4, raw[:, :2] + raw[:, 2:4].exp() / 4
        area = (high - low).prod(1)
        common = (t.minimum(high[:, None], high) - t.maximum(low[:, None], low)).clamp(min=0).prod(2)
        overlap = (common / (area[:, None] + area - common)).triu(1)
        return raw[overlap.amax(0) < 0.5].sum(0)

    return lambda: detect(next(images))


def viterbi(lib):
    t, moves, scores = lib.t, lib.randn(32, 32).log_softmax(1), lib.randn(40, 16, 32, seed=1)

    @lib.compile
    def decode(scores):
        best, total, back = scores[0], scores[0], []
        for score in scores[1:]:
            best, previous = (best[:, :, None] + moves).max(1)
            best, total = best + score, (total[:, :, None] + moves).logsumexp(1) + score
            back.append(previous)
        path = [best.argmax(1)]
        for previous in reversed(back):
            path.append(previous.gather(1, path[-1][:, None])[:, 0])
        return t.stack(path[::-1]), total.logsumexp(1)

    return lambda: decode(scores)


def variational_autoencoder(lib):
    t, made, D = lib.t, modules(lib.t), lib.t.distributions
    parts = lib.seeded(
        t.nn.ModuleList([made.mlp(196, 256, 32, activation=t.nn.ELU), made.mlp(16, 256, 196, activation=t.nn.ELU)])
    )
    optimizer, x, noise = t.optim.Adam(parts.parameters(), 1e-4), (lib.randn(128, 196) > 0).float(), lib.randn(128, 16)

    @lib.compile
    def bound(x, noise):
        mean, spread = parts[0](x).chunk(2, 1)
        posterior = D.Normal(mean, t.nn.functional.softplus(spread) + 1e-3)
        likelihood = D.Bernoulli(logits=parts[1](mean + posterior.scale * noise)).log_prob(x).sum(1)
        return {"loss": (D.kl_divergence(posterior, D.Normal(0.0, 1.0)).sum(1) - likelihood).mean()}

    def step():
        optimizer.zero_grad()
        (loss := bound(x, noise)["loss"]).backward()
        optimizer.step()
        return loss

    return step


def heat_equation(lib):
    grid = lib.randn(256, 256)

    @lib.compile
    def relax(u, peaks):
        u = u.clone()
        for step in range(10):
            inner = u[1:-1, 1:-1]
            u[1:-1, 1:-1] = inner + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)
            if step % 5 == 4:
                peaks.append(float(u.abs().max()))
        return u

    return lambda: relax(grid, [])


def recommender(lib):
    t = lib.t
    tables = lib.seeded(t.nn.ModuleList(t.nn.Embedding(2000, 32) for _ in range(2)))
    optimizer, users = t.optim.Adagrad(tables.parameters(), 0.01), lib.labels(2000, 512)
    liked, others = lib.labels(2000, 512, seed=1), lib.labels(2000, 512, 8, seed=2)
    running = {"loss": 0.0, "hits": 0}

    @lib.compile
    def step(users, liked, others):
        tastes = tables[0](users)
        margin = (tastes * tables[1](liked)).sum(1, keepdim=True) - t.einsum("bd,bkd->bk", tastes, tables[1](others))
        loss = -t.nn.functional.logsigmoid(margin).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        running["loss"] = 0.9 * running["loss"] + 0.1 * loss.item()
        running["hits"] += int((margin > 0).all(1).sum())
        return running["loss"]

    return lambda: step(users, liked, others)


def padded_translation(lib):
    t, nn, rng = lib.t, lib.t.nn, np.random.default_rng(2)
    parts = lib.seeded(
        nn.ModuleList(
            [nn.Embedding(800, 64), nn.Transformer(64, 4, 1, 1, 128, 0.0, batch_first=True), nn.Linear(64, 800)]
        )
    )
    lengths = rng.integers(10, 50, (149, 2)).tolist()
    batches = itertools.cycle([(lib.labels(800, 8, a, seed=a), lib.labels(800, 8, b, seed=b)) for a, b in lengths])
    optimizer = t.optim.Adam(parts.parameters(), 1e-4)

    @lib.compile
    def loss_of(source, target):
        future = t.ones(target.shape[1] - 1, target.shape[1] - 1, dtype=t.bool).triu(1)
        out = parts[1](parts[0](source), parts[0](target[:, :-1]), tgt_mask=future, src_key_padding_mask=source < 40)
        return nn.functional.cross_entropy(parts[2](out).flatten(0, 1), target[:, 1:].flatten(), label_smoothing=0.1)

    def step():
        optimizer.zero_grad()
        (loss := loss_of(*next(batches))).backward()
        optimizer.step()
        return loss

    return step
