"""The walk and its guards on their own: each edit must miss, and be named. These read bytecode, so CI runs them on
every version of Python."""

import gc
import math
import textwrap
import weakref

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench._compiler.guards.snapshot import Snapshot, nearest

PRELUDE = """
import collections, contextlib, dataclasses, enum, functools, itertools, math, os, random, time, types
import numpy as np, numpy.random
import tensor_workbench as wb
from tensor_workbench import nn
F = nn.functional
x = wb.ones(4, 3)
args, kwargs = (x,), {}
"""


def notebook(source):
    cell = {"__name__": "cell"}
    exec(PRELUDE + textwrap.dedent(source), cell)
    return cell


def take(cell):
    return Snapshot(cell["f"], cell["args"], cell["kwargs"])


def reasons_of(cell):
    before = take(cell)
    cell["f"](*cell["args"], **cell["kwargs"])
    return before.reasons + before.changes({})


def hits(guard, cell):
    return guard.check(cell["args"], cell["kwargs"]) is not None


CFG = "class Cfg:\n  scale = 2.0\ncfg = Cfg()\nf = lambda x: x * cfg.scale"
NET = "net = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5), nn.LeakyReLU())\nf = lambda x: net(x)"
PAIR = "args = (x, wb.ones(4, 3))\nf = lambda a, b: a + b"
PLAIN = "f = lambda x: x + 1"
EDITS = {
    "global": ("k = 2\nf = lambda x: x * k", "k = 3", "k"),
    "int to float": ("k = 2\nf = lambda x: x * k", "k = 2.0", "k"),
    "int to bool": ("k = 1\nf = lambda x: x * k", "k = True", "k"),
    "negative zero": ("k = 0.0\nf = lambda x: x / k", "k = -0.0", "k"),
    "sign of nan": ("k = math.nan\nf = lambda x: x * math.copysign(1, k)", "k = -math.nan", "k"),
    "complex zero": ("k = 0j\nf = lambda x: x * k", "k = complex(0, -0.0)", "k"),
    "numpy scalar": ("k = np.float64(2)\nf = lambda x: x * np.sqrt(k)", "k = np.float64(3)", "k"),
    "format field": (CFG.replace("cfg.scale", "float('{0.scale}'.format(cfg))"), "cfg.scale = 3.0", "cfg.scale"),
    "class name": (CFG.replace("cfg.scale", "len(Cfg.__name__)"), "Cfg.__name__ = 'Other'", "Cfg"),
    "printed namespace": ("n = types.SimpleNamespace(a=1)\nf = lambda x: x * len(f'{n}')", "n.a = 10", "n.a"),
    "namespace key": ("import argparse\nn = argparse.Namespace()\nf = lambda x: 'a' in n", "n.a = 1", "n.a"),
    "virtual subclass": (
        "import abc\nclass A(abc.ABC): pass\nf = lambda x: x * isinstance(1, A)",
        "A.register(int)",
        "registrations with abstract classes",
    ),
    "computed weight of a layer's subclass": (
        "class M(nn.RNN): pass\nm = M(3, 1)\ndel m.bias_hh_l0\nm.bias_hh_l0 = wb.ones(1)\nf = lambda x: m(x)",
        "m.bias_hh_l0 = wb.ones(())",
        "m.bias_hh_l0.shape",
    ),
    "helper": ("g = lambda x: x\nf = lambda x: g(x)", "g = lambda x: -x", "g"),
    "helper's global": ("k = 1\ng = lambda x: x * k\nf = lambda x: g(x)", "k = 2", "k"),
    "patched code": ("g = lambda x: x\nf = lambda x: g(x)", "g.__code__ = (lambda x: -x).__code__", "g"),
    "default": ("def f(x, k=[1]): return x * k[0]", "f.__defaults__[0][0] = 2", "f.__defaults__[0][0]"),
    "keyword default": ("def f(x, *, k=1): return x * k", "f.__kwdefaults__['k'] = 2", "f.__kwdefaults__['k']"),
    "closure": ("f = (lambda k: lambda x: x * k)(1)", "f.__closure__[0].cell_contents = 2", "k"),
    "comprehension": ("k = 1\nf = lambda x: [x * k for _ in range(2)]", "k = 2", "k"),
    "inner closure": ("f = (lambda k: lambda x: (lambda: x * k)())(1)", "f.__closure__[0].cell_contents = 2", "k"),
    "shadowed builtin": ("f = lambda x: x * len(x)", "len = lambda x: 7", "len"),
    "function attribute": ("def f(x): return x * f.k\nf.k = 1", "f.k = 2", "f.k"),
    **{
        f"attribute of {name}": (f"g = {make}\ng.k = 1\nf = lambda x: x * g.k", "g.k = 2", "g.k")
        for name, make in {
            "a compiled function": "wb.compile(lambda x: x)",
            "a wrapper": "wb.no_grad()(lambda x: x)",
            "a transform": "wb.vmap(lambda x: x)",
            "a partial": "functools.partial(abs)",
            "a context manager": "contextlib.contextmanager(lambda: 0)",
            "a container": "collections.OrderedDict()",
            "a static method": "staticmethod(abs)",
        }.items()
    },
    "keys that Python calls": (
        "class A:\n  k = 'a'\n  keys = lambda s: s.k\n  __getitem__ = lambda s, k: 1\na = A()\n"
        "f = lambda x: x * len({**a})",
        "a.k = 'ab'", "a.k",
    ),
    "namespace against a new one": (
        "a = types.SimpleNamespace(k=1)\nf = lambda x: x * (a == types.SimpleNamespace(k=1))", "a.k = 2", "a.k",
    ),
    "class attribute": (CFG, "Cfg.scale = 3.0", "Cfg.scale"),
    "shadowed class attribute": (CFG, "cfg.scale = 3.0", "cfg.scale"),
    "new property": (CFG, "Cfg.scale = property(lambda self: 3.0)", "Cfg.scale"),
    "base class": ("class A: k = 1\nclass B(A): pass\nf = lambda x: x * B.k", "B.k = 2", "B.k"),
    "new __len__": ("class A: pass\na = A()\nf = lambda x: x if a else -x", "A.__len__ = lambda s: 0", "A.__len__"),
    "property": ("k = 1\nclass A: p = property(lambda s: k)\na = A()\nf = lambda x: x * a.p", "k = 2", "k"),
    "operator": ("k = 1\nclass A: __mul__ = lambda s, x: x * k\na = A()\nf = lambda x: a * x", "k = 2", "k"),
    "constructor": ("k = 1\nclass A:\n  def __init__(s): s.v = k\nf = lambda x: x * A().v", "k = 2", "k"),
    "type(self)": (
        "k = 1\nclass A:\n  def __init__(s): s.v = k\na = A()\nf = lambda x: x * type(a)().v", "k = 2", "k",
    ),
    "classmethod": (
        "k = 1\nclass A:\n  def __init__(s): s.v = k\n  new = classmethod(lambda c: c())\na = A()\n"
        "f = lambda x: x * a.new().v", "k = 2", "k",
    ),
    "super": (
        "k = 1\nclass A:\n  def g(s): return k\nclass B(A):\n  def g(s): return super().g()\nb = B()\n"
        "f = lambda x: x * b.g()", "k = 2", "k",
    ),
    "metaclass": ("class M(type): k = 1\nclass A(metaclass=M): pass\nf = lambda x: x * A.k", "M.k = 2", "M.k"),
    "slots": ("class A: __slots__ = ('k',)\na = A(); a.k = 1\nf = lambda x: x * a.k", "a.k = 2", "a.k"),
    "attribute dict": (
        "class D(dict): __getattr__ = dict.__getitem__\nd = D(k=1)\nf = lambda x: x * d.k", "d['k'] = 2", "d['k']",
    ),
    "dataclass equality": (
        "@dataclasses.dataclass\nclass A: k: int = 1\na, b = A(), A()\nf = lambda x: x * (a == b)", "a.k = 2", "a.k",
    ),
    "frozen dataclass": (
        "k = 1\n@dataclasses.dataclass(frozen=True)\nclass A: v: int = dataclasses.field(default_factory=lambda: k)\n"
        "f = lambda x: x * A().v", "k = 2", "k",
    ),
    "namespace": ("a = types.SimpleNamespace(k=1)\nf = lambda x: x * a.k", "a.k = 2", "a.k"),
    "namespace equality": (
        "a, b = types.SimpleNamespace(k=1), types.SimpleNamespace(k=1)\nf = lambda x: x * (a == b)", "a.k = 2", "a.k",
    ),
    "named": ("P = collections.namedtuple('P', 'k')\np = P(1)\nf = lambda x: x * p.k * P(2).k", "p = P(2)", "p[0]"),
    "enum": ("E = enum.Enum('E', 'A B')\ne = E.A\nf = lambda x: x if e is E.A else -x", "e = E.B", "e"),
    "int enum": ("E = enum.IntEnum('E', 'A B')\ne = E.A\nf = lambda x: x * (e == E.A)", "e = E.B", "e"),
    "tensor's slot": (
        "class T(nn.Parameter): __slots__ = ('k',)\nt = T(x + 0); t.k = 1\nf = lambda x: x * t.k", "t.k = 2", "t.k",
    ),
    "constant getattr": ("class A: pass\na = A()\nf = lambda x: x * getattr(a, 'k', 1)", "a.k = 2", "a.k"),
    "list item": ("k = [1, [2]]\nf = lambda x: x * k[1][0]", "k[1][0] = 3", "k[1][0]"),
    "list length": ("k = [1]\nf = lambda x: x * sum(k)", "k.append(1)", "k"),
    "dict order": ("k = dict(a=1, b=1)\nf = lambda x: x * (next(iter(k)) == 'a')", "k['a'] = k.pop('a')", "k"),
    "ordered dict": ("k = collections.OrderedDict(a=1, b=1)\nf = lambda x: x * len(k)", "k.move_to_end('a')", "k"),
    "dict key": ("k = {1: 1}\nf = lambda x: x * max(k)", "k = {2: 1}", "list(k)[0]"),
    "set": ("k = {1}\nf = lambda x: x * (2 in k)", "k.add(2)", "k"),
    "two lists become one": ("a, b = [], []\nf = lambda x: x * (a is b)", "b = a", "b"),
    "partial": ("f = functools.partial(F.softmax, dim=0)", "f.keywords['dim'] = 1", "self.keywords['dim']"),
    "bound method": ("class A:\n  def g(s, x): return x * s.k\na = A(); a.k = 1\nf = a.g", "a.k = 2", "self.k"),
    "bound builtin": ("d = {'k': 1}\nget = d.get\nf = lambda x: x * get('k')", "d['k'] = 2", "get.__self__['k']"),
    "module": ("m = types.ModuleType('m'); m.k = 1\nf = lambda x: x * m.k", "m.k = 2", "m.k"),
    "module in a list": ("m = [types.ModuleType('m')]; m[0].k = 1\nf = lambda x: x * m[0].k", "m[0].k = 2", "m[0].k"),
    "context manager": (
        "k = 1\n@contextlib.contextmanager\ndef c(): yield k\ndef f(x):\n  with c() as v: return x * v", "k = 2", "k",
    ),
    "decorated": ("k = 1\n@wb.no_grad()\ndef f(x): return x * k", "k = 2", "k"),
    "vmap": ("k = 1\nf = wb.func.vmap(wb.func.grad(lambda x: (x * k).sum()))", "k = 2", "k"),
    "dims": ("k = 1\ndef f(x):\n  i, j = wb.dim.dims(2)\n  return (x[i, j] * k).sum(j).order(i)", "k = 2", "k"),
    "custom derivative": (
        "k = 1\nclass G(wb.autograd.Function):\n  forward = staticmethod(lambda ctx, x: x + 0)\n"
        "  backward = staticmethod(lambda ctx, g: g * k)\nf = lambda x: G.apply(x)", "k = 2", "k",
    ),
    "custom operator": (
        "k = 1\nwb.library.define('walk::g', '(Tensor x) -> Tensor')\n"
        "wb.library.impl('walk::g', 'CompositeImplicitAutograd', lambda x: x * k)\nf = lambda x: wb.ops.walk.g(x)",
        "k = 2", "k",
    ),
    "registration": (PLAIN, "wb.library.impl('sin', 'CPU', abs).remove()", "operator registrations"),
    "compiled helper": ("k = 1\ng = wb.compile(lambda x: x * k)\nf = lambda x: g(x)", "k = 2", "k"),
    "seed": ("wb.manual_seed(0)\nf = lambda x: x * wb.initial_seed()", "wb.manual_seed(1)", "wb.initial_seed()"),
    "eval": (NET, "net[1].eval()", "net[1].training"),
    "setting": (NET, "net[2].negative_slope = 0.5", "net[2].negative_slope"),
    "new layer": (NET, "net.append(nn.ReLU())", "net._modules"),
    "swapped layer": (NET, "net[2] = nn.Tanh()", "net[2]"),
    "frozen": (NET, "net[0].bias.requires_grad_(False)", "net[0].bias.requires_grad"),
    "cast": (NET, "net.double()", "net[0].weight.dtype"),
    "module hook": (NET, "net[0].register_forward_hook(lambda m, i, o: -o)", "net[0]._forward_hooks"),
    "hook's global": (NET + "\nk = 1\nnet.register_forward_hook(lambda m, i, o: o * k)", "k = 2", "k"),
    "tensor hook": (NET, "net[0].bias.register_hook(lambda g: -g)", "net[0].bias._hooks"),
    "own forward": (NET, "net[0].forward = lambda x: x", "net[0].forward"),
    "gradient": (NET, "net[0].bias.grad = wb.ones(3)", "net[0].bias.grad"),
    "momentum": (
        "opt = wb.optim.SGD([nn.Parameter(x)], lr=0.1)\nf = lambda x: opt.step()",
        "opt.param_groups[0]['momentum'] = 0.2", "opt.param_groups[0]['momentum']",
    ),
    "learning rate that the function reads": (
        "opt = wb.optim.SGD([nn.Parameter(x)], lr=0.1)\nf = lambda x: x * opt.param_groups[0]['lr']",
        "opt.param_groups[0]['lr'] = 0.2", "opt.param_groups[0]['lr']",
    ),
    "tensor attribute": ("x.k = 1\nf = lambda x: x * x.k", "x.k = 2", "x.k"),
    "size": (PLAIN, "args = (wb.ones(5, 3),)", "x.shape[0]"),
    "rank": (PLAIN, "args = (wb.ones(4),)", "x.shape"),
    "strides": (PLAIN, "args = (wb.ones(3, 4).T,)", "x.stride()"),
    "device": (PLAIN, "args = (x.to('meta'),)", "x.device"),
    "tensor type": (PLAIN, "args = (nn.Parameter(x, False),)", "type(x)"),
    "number for tensor": (PLAIN, "args = (2,)", "x"),
    "keyword": (PLAIN, "args, kwargs = (), {'x': x}", "the arguments"),
    "same tensor twice": (PAIR, "args = (x, x)", "b"),
    "argument is the global": ("w = wb.ones(4, 3)\nf = lambda x: x + w", "args = (w,)", "w"),
}  # fmt: skip


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_misses_and_is_named(case):
    source, edit, path = EDITS[case]
    cell = notebook(source)
    assert reasons_of(cell) == []
    guard = take(cell).guard()
    assert hits(guard, cell)
    assert nearest([guard], take(cell)) == []
    exec(edit, cell)
    assert not hits(guard, cell)
    misses = nearest([guard], take(cell))
    assert path in [miss["source"] for miss in misses]
    assert all(miss["old"] != miss["new"] and miss["fix"] for miss in misses)


FORBIDDEN = {
    "f = lambda x: print(end='')": "print",
    "f = lambda x: x * time.time()": "time.time",
    "f = lambda x: x * random.random()": "random.random",
    "f = lambda x: x * random.randint(0, 9)": "random.randint",
    "f = lambda x: x * np.random.rand()": "np.random.rand",
    "f = lambda x: x * len(os.environ)": "os.environ",
    "def f(x):\n  import time\n  return x * time.time()": "time.time",
    "def f(x):\n  from random import random\n  return x * random()": "random.random",
    "a = np.ones(3)\nf = lambda x: x * wb.tensor(a)": "`a` is a NumPy array",
    "a = itertools.count()\nf = lambda x: x * next(a)": "`a` is an iterator",
    "a = (i for i in range(9))\nf = lambda x: x * next(a)": "`a` is an iterator",
    "name = 'T'\nf = lambda x: getattr(x, name)": "getattr",
    "name = ''\nf = lambda x: getattr(x, name or 'T')": "getattr",
    "f = lambda x: globals()['x']": "globals",
    "f = lambda x: x.__dict__": "__dict__",
    "t = '{0.ndim}'\nf = lambda x: t.format(x)": "template",
    "import typing\n@typing.runtime_checkable\nclass P(typing.Protocol): k: int\nf = lambda x: isinstance(x, P)": "`P`",
    "K = enum.StrEnum('K', 'a')\nkwargs = {K.a: 1}\nf = lambda x, **k: x": "not a plain string",
    "o = wb.optim.SGD([nn.Parameter(x)], 0.1)\no.main = o.param_groups[0]\nf = lambda x: o.main['lr']": "another name",
    "f = lambda x: x * id(x)": "id",
    "g = functools.lru_cache(lambda: 1)\nf = lambda x: x * g()": "`g`",
    "f = lambda x: wb.Generator().seed()": "Generator.seed",
    "class P(functools.partial): pass\nf = P(wb.sin)": "may have effects",
    "f = lambda x: wb.seed()": "wb.seed",
    "n = 0\ndef f(x):\n  global n\n  n += 1": "outer variable `n`",
    "log = []\nf = lambda x: log.append(1)": "changes `log`",
    "a = types.SimpleNamespace()\ndef f(x): a.last = 1": "changes `a.last`",
    "a = types.SimpleNamespace(last=x + 0)\ndef f(x): a.last = x + 1": "changes `a.last`",
    "a = types.SimpleNamespace(log=[])\ndef f(x): a.log = []": "changes `a.log`",
    "def f(x): x.data = x + 1": "changes `x.data`",
    "def f(x): x.requires_grad_()": "changes `x.requires_grad`",
    "w = nn.Parameter(x + 0)\ndef f(x): x.add_(w)": "changes `x.requires_grad`",
    "net = nn.Dropout()\ndef f(x): net.eval()": "changes `net.training`",
    "args = (nn.Parameter(x) * 2,)\ndef f(x): x.sum().backward()": "history from outside",
    "k = list(range(10_000))\nf = lambda x: x * k[0]": "10,000 items",
}


@pytest.mark.parametrize("source", FORBIDDEN)
def test_the_unknown_forbids_replay(source):
    reasons = reasons_of(notebook(source))
    assert any(FORBIDDEN[source] in reason["reason"] and reason["fix"] for reason in reasons), reasons


def test_a_reason_has_its_line():
    [reason] = reasons_of(notebook("def f(x):\n  y = x + 1\n  print(end='')"))
    assert reason["location"]["line"] == PRELUDE.count("\n") + 3


def test_what_the_function_cannot_reach_is_free_to_change():
    cell = notebook(CFG + "\ncfg.log = np.ones(3)\nCfg.report = lambda self: print(self)\nk = math.nan")
    guard = take(cell).guard()
    exec("cfg.other = 1; cfg.log = None; unrelated = 2; args = (wb.zeros(4, 3),)", cell)
    assert guard.check(cell["args"], {})[1] is cell["args"][0]


def test_nan_matches_itself():
    guard = Snapshot(lambda k: k, (math.nan,), {}).guard()
    assert guard.check((float("nan"),), {})


def test_engine_state_is_guarded(monkeypatch):
    cell = notebook(NET)
    guard = take(cell).guard()

    def sources():
        assert not hits(guard, cell)
        return [miss["source"] for miss in nearest([guard], take(cell))]

    with wb.no_grad():
        assert sources() == ["grad mode"]
    with wb.autocast("cpu"):
        assert sources() == ["autocast"]
    with wb.enable_grad():
        assert hits(guard, cell)
    try:
        wb.set_default_dtype(wb.float64)
        assert sources() == ["default dtype"]
    finally:
        wb.set_default_dtype(wb.float32)
    guard = take(cell).guard()
    with monkeypatch.context() as patch:
        patch.setattr(wb.nn.Linear, "forward", lambda self, x: x)
        assert sources() == ["Linear.forward"]
    with monkeypatch.context() as patch:
        patch.setattr(wb.nn.functional, "linear", lambda x, weight, bias: x)
        assert sources() == ["F.linear"]
    assert hits(guard, cell)


def test_every_difference_is_listed_against_the_nearest_entry():
    def f(x, scale):
        return x * scale

    far, near = (Snapshot(f, args, {}).guard() for args in [(wb.ones(2, 9).double(), 5), (wb.ones(2, 3), 0.0)])
    misses = nearest([far, near], Snapshot(f, (wb.ones(4, 3).half(), -0.0), {}))
    assert [(miss["source"], miss["old"], miss["new"]) for miss in misses] == [
        ("x.dtype", "float32", "float16"),
        ("x.shape[0]", "2", "4"),
        ("scale", "0.0", "-0.0"),
    ]


@pytest.mark.parametrize("make", [wb.ones, lambda n: wb.from_numpy(np.frombuffer(bytearray(4 * n), np.float32))])
def test_overlap_with_a_written_tensor_misses(make):
    def f(a, b):
        return a.add_(1) + b

    before, z = Snapshot(f, (wb.ones(2), wb.ones(2)), {}), make(4)
    guard = before.guard([before.paths.index("a")])
    assert guard.check((z[:2], z[2:]), {})
    assert before.guard().check((z[:2], z[1:3]), {})
    for pair in [(z[:2], z[1:3]), (wb.from_numpy(z.numpy()[:2]), z[1:3])]:
        assert guard.check(pair, {}) is None
        now = Snapshot(f, pair, {})
        assert [miss["source"] for miss in nearest([guard], now)] == ["memory of a"]
        assert "shares memory" in now.guard([1]).reasons[0]["reason"]


def test_a_guard_keeps_no_tensor_alive():
    cell = notebook(NET + "\ng = (lambda w: lambda: w)(wb.ones(3))\nf = lambda x: net(x) + g()")
    before = take(cell)
    guard, tensors = before.guard(), [weakref.ref(tensor) for tensor in before.tensors[1:]]
    assert hits(guard, cell)
    del before, cell["net"], cell["g"], cell["x"], cell["args"]
    gc.collect()
    assert [tensor() for tensor in tensors] == [None] * 4


GPT = """
@dataclasses.dataclass
class Config:
    width: int = 8
    heads: int = 2
    layers: int = 2
    drop: float = 0.1

    @property
    def head_size(self):
        return self.width // self.heads

class Attention(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg, self.qkv, self.drop = cfg, nn.Linear(cfg.width, 3 * cfg.width), nn.Dropout(cfg.drop)
        self.register_buffer("mask", wb.ones(4, 4).cumsum(1) > wb.ones(4, 4).cumsum(0))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (t.view(B, T, -1, self.cfg.head_size).transpose(1, 2) for t in self.qkv(x).split(C, dim=2))
        scores = (q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))).masked_fill(self.mask[:T, :T], float("-inf"))
        return (self.drop(F.softmax(scores, dim=-1)) @ v).transpose(1, 2).contiguous().view(B, T, C)

class Scaled(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x) * 2

class GPT(nn.Module):
    def __init__(self, cfg):
        super(GPT, self).__init__()
        self.cfg, self.born = cfg, time.localtime()
        self.parts = nn.ModuleDict(dict(embed=nn.Embedding(5, cfg.width), norm=Scaled(cfg.width)))
        self.blocks = nn.ModuleList(Attention(cfg) for _ in range(cfg.layers))
        self.head = nn.Linear(cfg.width, 5, bias=False)
        self.head.weight = self.parts.embed.weight

    def forward(self, tokens):
        assert len(tokens[0]) <= 4, f"{tokens.shape} is too long for {self.cfg}"
        h = self.parts["embed"](tokens)
        for i, block in enumerate(self.blocks):
            h = h + block(h) / (i + 1)
        return self.head(self.parts.norm(h))

    def generate(self):
        print(random.random())

model = GPT(Config())
opt = wb.optim.AdamW(model.parameters())
schedule = wb.optim.lr_scheduler.StepLR(opt, 10)
args = (wb.zeros(2, 4).long(), wb.ones(2, 4).long())

def f(tokens, targets):
    opt.zero_grad(set_to_none=True)
    loss = F.cross_entropy(model(tokens).view(-1, 5), targets.view(-1))
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    with wb.no_grad():
        return loss * 1
"""


def test_a_whole_train_step_is_understood():
    cell = notebook(GPT)
    assert "opt.state" in [reason["source"] for reason in reasons_of(cell)]  # The first step makes the moments.
    assert reasons_of(cell) == []
    before = take(cell)
    guard = before.guard(range(len(before.tensors)))
    cell["f"](*cell["args"])
    cell["opt"].param_groups[0]["lr"] = 0.25
    found = dict(zip(before.paths, guard.check(cell["args"], {}), strict=True))
    assert found["model.head.weight.grad"] is cell["model"].head.weight.grad
    assert found["opt.param_groups[0]['lr']"].item() == 0.25
    assert "opt.state[model.head.weight]['exp_avg']" in before.paths
    cell["model"].cfg.heads = 4
    assert not hits(guard, cell)
    assert [miss["source"] for miss in nearest([guard], take(cell))] == ["model.cfg.heads"]


STEP = """
net = nn.Linear(3, 2)
opt = wb.optim.AdamW(net.parameters())

def f(x):
    opt.zero_grad()
    loss = F.cross_entropy(net(x), wb.zeros(4).long()) + (net(x) ** 2).mean()
    loss.backward()
    opt.step()
    return loss
"""


def test_a_scheduled_step_that_returns_its_loss_replays_and_equals_eager():
    cells = []
    for _ in range(2):
        wb.manual_seed(0)
        cells.append(notebook(STEP))
    compiled = wb.compile(cells[1]["f"])
    for step in range(8):
        for cell in cells:
            cell["opt"].param_groups[0]["lr"] = 0.1 / (step + 1)
        expected, loss = cells[0]["f"](wb.ones(4, 3)), compiled(wb.ones(4, 3))
        assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    assert compiled.stats.replays == 6
    assert type(cells[1]["opt"].param_groups[0]["lr"]) is float
    assert loss.grad_fn.name() == expected.grad_fn.name()
    with pytest.raises(wb.AutogradError, match="a second time"):
        loss.backward()


def test_a_function_that_cannot_replay_is_soon_walked_no_more(monkeypatch):
    cell, walks = notebook("def f(x): return print(end='') or x + 1"), []
    monkeypatch.setattr("tensor_workbench._compiler.compiled.Snapshot", lambda *a: walks.append(1) or Snapshot(*a))
    compiled = wb.compile(cell["f"])
    for _ in range(100):
        compiled(cell["x"])
    assert (len(walks), compiled.stats.replays) == (3, 0)


def test_a_rate_that_an_optimizer_does_not_take_as_a_tensor_is_guarded(monkeypatch):
    monkeypatch.setattr("tensor_workbench.optim._elementwise.rate_of", lambda group: group["lr"])
    cell = notebook("w = nn.Parameter(x)\nw.grad = x + 0\nopt = wb.optim.SGD([w], 1.0)\nf = wb.compile(opt.step)")
    for rate in (1.0, 1.0, 2.0):
        cell["opt"].param_groups[0]["lr"] = rate
        cell["f"]()
    assert cell["w"][0, 0].item() == -3 and cell["f"].stats.replays == 1


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x, s: x * s['scale']\nargs = (x, {'scale': 2, 'token': SECRET})",
        "f = lambda x, s: x * s['scale']\nargs = (x, {'scale': 2, SECRET: 1})",
        "f = lambda x, s: x * len(s)\nargs = (x, [[SECRET.encode()]])",
        "f = lambda x, token: x\nargs = (x, SECRET)",
        "s = types.SimpleNamespace(scale=2, token=SECRET)\nf = lambda x: x * s.scale",
        "s = {SECRET: np.ones(1)}\nf = lambda x: x * len(s)",
    ],
)
def test_a_string_that_no_code_mentions_is_guarded_but_not_shown(source):
    before, after = (notebook(f"SECRET = 'MARKER_{i}'\n{source}") for i in (1, 2))
    state = take(before)
    misses = nearest([state.guard()], take(after))
    assert (misses or state.reasons) and "MARKER" not in str((misses, state.reasons, state.paths))


def test_a_string_that_the_code_reads_is_shown():
    def f(mode, settings):
        return mode, settings["act"]

    misses = nearest([Snapshot(f, ("a", {"act": "b"}), {}).guard()], Snapshot(f, ("c", {"act": "d"}), {}))
    assert [(miss["source"], miss["new"]) for miss in misses] == [("mode", "'c'"), ("settings['act']", "'d'")]


def test_eval_of_a_whole_model_is_one_difference():
    cell = notebook(NET)
    guard = take(cell).guard()
    cell["net"].eval()
    assert [miss["source"] for miss in nearest([guard], take(cell))] == ["net.training"]


@pytest.mark.parametrize(
    "owner, name", [(wb.nn.functional, "batch_norm"), (wb.nn.functional, "conv1d"), (wb.Tensor, "flatten")]
)
def test_what_a_built_in_layer_calls_is_guarded(owner, name, monkeypatch):
    cell = notebook("f = nn.Sequential(nn.Conv1d(4, 2, 1), nn.BatchNorm1d(3), nn.Flatten())")
    guard = take(cell).guard()
    assert hits(guard, cell)
    monkeypatch.setattr(owner, name, lambda *args: None)
    assert not hits(guard, cell)
