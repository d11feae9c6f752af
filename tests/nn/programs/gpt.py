"""A character GPT: train with mixed precision, save, load and sample."""

import inspect
import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn as nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
torch.set_float32_matmul_precision("high")
device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


@dataclass
class Config:
    block: int = 6
    vocabulary: int = 5
    width: int = 16
    heads: int = 2


class Block(nn.Module):
    def __init__(self, c, flash):
        super().__init__()
        self.heads, self.flash = c.heads, flash and hasattr(F, "scaled_dot_product_attention")
        self.norm, self.qkv, self.drop = nn.LayerNorm(c.width), nn.Linear(c.width, 3 * c.width), nn.Dropout(0.05)
        self.mlp = nn.Sequential(nn.LayerNorm(c.width), nn.Linear(c.width, 32), nn.GELU(), nn.Linear(32, c.width))
        self.register_buffer("bias", torch.tril(torch.ones(c.block, c.block)).view(1, 1, c.block, c.block))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (t.view(B, T, self.heads, -1).transpose(1, 2) for t in self.qkv(self.norm(x)).split(C, dim=2))
        if self.flash:
            y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.05 if self.training else 0, is_causal=True)
        else:
            scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
            y = self.drop(F.softmax(scores.masked_fill(self.bias[:, :, :T, :T] == 0, float("-inf")), dim=-1)) @ v
        x = x + y.transpose(1, 2).contiguous().view(B, T, C)
        return x + checkpoint(self.mlp, x, use_reentrant=False)


class GPT(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.config = c
        tables = {"tokens": nn.Embedding(c.vocabulary, c.width), "places": nn.Embedding(c.block, c.width)}
        self.parts = nn.ModuleDict({**tables, "blocks": nn.ModuleList([Block(c, True), Block(c, False)])})
        self.head = nn.Linear(c.width, c.vocabulary, bias=False)
        self.parts.tokens.weight = self.head.weight
        self.apply(lambda m: torch.nn.init.normal_(m.weight, std=0.1) if isinstance(m, nn.Linear) else None)

    def forward(self, idx):
        x = self.parts.tokens(idx) + self.parts.places(
            torch.arange(0, idx.size(1), dtype=torch.long, device=idx.device)
        )
        for block in self.parts.blocks:
            x = block(x)
        return self.head(x)

    @torch.inference_mode()
    def generate(self, idx, count):
        for _ in range(count):
            logits = self(idx[:, -self.config.block :])[:, [-1], :].squeeze(1) / 0.1
            logits[logits < torch.topk(logits, 2).values[:, [-1]]] = -float("inf")
            idx = torch.cat((idx, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
        return idx


text = np.arange(100, dtype=np.uint16) % 5
model = GPT(Config()).to(device)
groups = [
    {"params": [p for p in model.parameters() if (p.dim() > 1) == big], "weight_decay": 0.1 * big} for big in (0, 1)
]
optimizer = torch.optim.AdamW(groups, lr=2e-2, fused="fused" in inspect.signature(torch.optim.AdamW).parameters)
scaler = torch.amp.GradScaler(device)
for _ in range(40):
    rows = torch.stack([torch.from_numpy(text[i : i + 7].astype(np.int64)) for i in torch.randint(90, (8,))]).to(device)
    with torch.autocast(device_type=device, dtype=torch.bfloat16):
        loss = F.cross_entropy(model(rows[:, :-1]).view(-1, 5), rows[:, 1:].reshape(-1), ignore_index=-1)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loss": loss}, "gpt.pt")
model = GPT(Config())
model.load_state_dict(torch.load("gpt.pt", map_location=device)["model"])
sample = model.eval().generate(torch.zeros((1, 1), dtype=torch.long), 7)[0].tolist()
assert sample == [0, 1, 2, 3, 4, 0, 1, 2], sample
print(f"learned: loss {loss:.3f}")
