"""Random programs, with random edits between their calls, must give the same results compiled and eager.

For a long run: `python tests/compiler/test_fuzz.py CALLS [FIRST_SEED]`.

Each program lives in two namespaces that get the same edits. Inputs are small whole numbers, so most values are exact
whatever is fused. The others never reach a comparison, a branch or an integer cast, where rounding could flip a result.
"""

import collections
import functools
import pathlib
import random
import sys
import warnings

import numpy as np
import pytest

import tensor_workbench as wb

sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
from compiler.tiers import followed, unplanned

NUMBERS = np.random.default_rng(0).integers(-3, 4, 50_000)
SETUP = """
import functools, math, types, typing
import numpy as np
import tensor_workbench as wb
F = wb.nn.functional

def data(seed, *shape, dtype="float32"):
    return wb.tensor(NUMBERS[97 * seed :][: math.prod(shape)].reshape(shape).astype(dtype))

class Settings:
    shift = 1

    @property
    def twice(self):
        return self.shift * 2

class Options:
    names = "a"
    keys = lambda self: self.names
    __getitem__ = lambda self, name: 1

@typing.runtime_checkable
class Gained(typing.Protocol):
    gain: int

options, space, knob, field, box = Options(), types.SimpleNamespace(k=2), functools.partial(abs), "k", Settings()
knob.gain, box.last = 1, None
box.count, box.past, box.items = 0, wb.zeros(1, 2), [0.5, None]

def scaler(factor):
    return lambda v: v * factor

roam = {roam}
rows, columns, dtype, k, flag, calls, grad_mode = {rows}, {columns}, "float32", 2.0, True, [], True
cfg, table, scaled, helper = Settings(), dict(a=1, b=[2, 3]), scaler(2), lambda v: v + 1
state = data(1, columns)
net = wb.nn.Sequential(wb.nn.Linear(columns, columns), wb.nn.Dropout(0.5))
w, bias = net[0].weight, net[0].bias
opt = wb.optim.{optimizer}
arrange = lambda a, b, c: (a, b)

def inner(v):
    i, j = wb.dim.dims(2)
    return (v[i, j] * state[j]).sum(j).order(i)

def prepare(seed):
    global rows
    rows = 2 + seed * 7 % 11 if roam else rows
    with wb.no_grad():
        for i, tensor in enumerate((state, w, bias)):
            tensor.copy_(data(seed + i, *tensor.shape))
    a, b = data(seed + 3, rows, columns, dtype=dtype), data(seed + 4, rows, columns)
    return arrange(a, b, data(seed + 5, rows + 1, columns))
"""
OPTIMIZERS = ["SGD([w, bias], lr=0.5)", "SGD([w, bias], lr=0.5, momentum=0.5)", "Adam([w, bias], lr=0.5, eps=0.1)"]

# `a`, `b` and `c` are any values so far; `A`, `B` and `C` are exact ones. `d` is an axis and `n` a small number.
EXACT = """
{A} + {B}; {A} - {B}; {A} * {B}; -{A}; {A}.abs(); {A}.relu(); {A} * {n}; {n} - {A}; wb.maximum({A}, {B}); {A} > {B}
{A}.clamp(-2, 2); wb.where({A} > 0, {B}, {C}); {A} == {n}; {A} // 2; {A} % 3; {A}.masked_fill({B} < 0, {n}); {A}.sign()
{A}.sum(); {A}.sum({d}); {A}.sum({d}, keepdim=True); {A}.amax({d}); {A} - {A}.amin({d}, keepdim=True); {A}.argmax({d})
{A}.max({d}).values; ({A} > 0).any({d}); {A}.cumsum({d}); {A}.flip({d}); {A}.sort(dim={d}, stable=True).indices
{A}.transpose(0, -1); {A}[1:]; {A}[..., ::2]; {A}[0]; {A}[..., -1]; {A}[None]; {A}.unsqueeze(-1); {A}.reshape(-1)
{A}.flatten()[1:]; {A}.diagonal(); {A}.expand(2, *{A}.shape); {A}.reshape({B}.shape); {A}.contiguous(); {A}.clone()
{A}.detach(); {A}.chunk(2, {d})[-1]; {A}.unbind({d})[0]; {A}.roll(1, {d}); {A}.tril(); F.pad({A}, (1, 2)); {A}.double()
{A}.float(); {A}.long(); {A}.to(wb.int8) * 50; {A}.long().to(wb.uint8); {A}.bool(); {A}.clamp(-4, 4).half()
wb.cat([{A}, {B}], {d}); wb.stack([{A}, {B}], {d}); {A} @ {B}.transpose(0, -1); {A} @ w; ({A} @ w + bias).relu()
{A}[{B}.long().flatten()[:3] % 2]; {A}.gather({d}, {B}.long() % 2); {A}.scatter_add({d}, {B}.long() % 2, {C})
{A}[{B}.long().flatten()[:1]]; wb.zeros_like({A}); wb.ones({A}.shape); {A} + wb.arange({A}.shape[-1]); {A} * len({B})
wb.tensor([1.0, 2.0]); (wb.rand({A}.shape) * 4).floor(); wb.randint(0, 3, {A}.shape); F.dropout({A}, 0.5); net({A})
{A} * k; {A} * math.copysign(1, z); {A} + cfg.shift; {A} - cfg.twice; {A} * table["b"][-1]; helper({A}); scaled({A})
{A} + sum(table["b"]); {A} if flag else {B}; {A} + state; {A} * bias; {A} if x is y else -{A}
wb.func.vmap(lambda r: r * r.sum() + k)({A}); wb.func.grad(lambda r: (r * r * {B}).sum())({A})
F.conv1d({A}[None], {B}[None, :, :2]); F.max_pool1d({A}[None], 2); F.embedding({A}.long().abs() % 2, w); {A}.T @ {B}
wb.einsum("ij,kj->ik", {A}, {B}); {A}.repeat(2, 1); {A}.unfold(-1, 2, 1); {A}.sum(0)[:, None] * {B}.sum(-1); ~({A} > 0)
{A}.sum({d}, keepdim=True).expand_as({A}); {A}.view(-1, 2); {A}.transpose(0, -1).flatten(); {A}.narrow({d}, 1, 1)
{A}.sum().expand(3); {A}.index_add(0, wb.tensor([1, 1]), {B}[:2]); {A}.long() // ({B}.long().abs() + 1); inner({A})
{A} * knob.gain; {A} + len(dict(options)); {A} * (space == types.SimpleNamespace(k=2)); {A} + len(f"{{space}}")
{A} * isinstance(cfg, Gained); {A} + int(("{{0." + field + "}}").format(space)); {A}.data; {A}[: len(y) // 2 + 1]
{A} * {B}.shape[0] if len(x) % 2 else {A}; wb.cat([{A}[:0], {B}]); {A} / {A}.shape[-1] * {A}.shape[-1] * 0 + {A}
{A} + box.count % 5; {A} + box.past.sum(); {A} + (box.items[0] > 3); {A} * x.shape[0] if x.shape[0] % 3 else {B}
{A}.view(wb.int32).sign(); {A}.view(wb.int32).view(wb.float32); wb.complex({A}, {B}).imag
{A}[x.shape[0] // 3 :]; {A} + (x.shape[0] in (4, 7)); {A} + (y.shape[0] in {{5, 6}}); {A}.roll(box.count, {d})
"""
INEXACT = """
F.cross_entropy({a}, {A}[:, 0].long() % 2); F.scaled_dot_product_attention({a}[None].tanh(), {A}[None], {B}[None])
{a} + {b}; {a} * {b}; {a}.sin(); {a}.tanh(); {a}.sigmoid(); {a}.clamp(-3, 3).exp(); ({a} * {a} + 1).sqrt()
{a}.mean({d}); {a} / ({b} * {b} + 1); {a}.softmax({d}); {a}.log_softmax({d}); {a}.logsumexp({d}); F.gelu({a})
{A}.var({d}); {a}[1:]; F.layer_norm({A}, {A}.shape[-1:], eps=0.5); {a}.transpose(0, -1); {a}.sum({d}); {a} @ w
{a} + wb.randn({a}.shape); wb.fft.rfft({a}).real; wb.fft.irfft(wb.fft.rfft({a}) * 2)
F.rms_norm({a} + 9, {a}.shape[-1:]); wb.fft.fft({a}).imag; wb.view_as_real(wb.fft.rfft({a}) * 1j).flatten(-2)
(wb.view_as_complex(wb.stack([{a}, {b}], -1)) * 2j).real; wb.view_as_complex({a}[..., :2]).abs()
"""
WRITES = """
{A}.add_({B}); {A}.mul_({n}); {A}.copy_({B}); {A}.zero_(); {A}[0] = {n}; {A}[1:] = {B}[:-1].clone(); {A}[..., 0] += 1
{A}.clamp_(-1, 1); {A}.transpose(0, -1)[0].neg_(); {A}[{B} > 0] = {n}; state.add_({A}.detach().sum(0)); x.sub_(1)
y.mul_(2); box.count += 1; box.past = wb.cat([box.past, {A}.detach().sum().float().expand(1, 2).sign()])[-40:]
box.items[1] = {A}.detach(); box.count = {A}.shape[0] * 2; box.items[0] += 0.25
"""
BREAKS = """
{A} if {B}.sum() > 0 else {C}; {A} * {B}.flatten()[0].item(); {A}[{A} > 0]; calls.append(k) or {A}; {A} + len(calls)
setattr(box, 'last', {A}.detach()) or {B}; {A} + (0 if box.last is None else box.last.sum() * 0 + len(box.last.shape))
{A} * float({B}.detach().sum() > 0); wb.from_numpy({A}.detach().numpy()); {A} * {B}._version
"""
ENDINGS = [
    "",
    "",
    "({a}.float().sum() + (bias * {b}.float().sum()).sum()).backward()",
    "opt.zero_grad(); ({a}.float().sum() + (w * w).sum()).backward(); opt.step()",
    "({a}.float().sum() + bias.sum()).backward(); opt.step(); opt.zero_grad()",
]
EDITS = """
k = {n}.0; k = {n}; flag = not flag; Settings.shift = {n}; cfg.shift = {n}; cfg = Settings(); table["b"].append({n})
table["b"][-1] = {n}; helper = lambda v: v - {n}; helper = lambda v: v * k; scaled = scaler({n}); net.eval()
net.train(); scaled.__closure__[0].cell_contents = {n}; z = 0.0; z = -0.0; z = math.nan; z = -math.nan
state = data({n} + 9, columns); rows = {n} + 4; rows = 1; dtype = "float64"; dtype = "int64"; dtype = "float32"
grad_mode = not grad_mode; w.grad = None; opt.param_groups[0]["lr"] = 2.0 ** {n}
bias.requires_grad_(not bias.requires_grad); net[1].p = 0.75
net[0].register_forward_hook(lambda m, i, o: o + k); w.requires_grad and w.register_hook(lambda g: -g)
bias.data = bias + 0; arrange = lambda a, b, c: (a, b); arrange = lambda a, b, c: (a, a)
arrange = lambda a, b, c: (c[1:], c[:-1]); arrange = lambda a, b, c: (a.T.contiguous().T, b)
arrange = lambda a, b, c: (a, a.detach()); arrange = lambda a, b, c: (a, b.requires_grad_())
arrange = lambda a, b, c: (a, state.expand_as(a))
knob.gain = {n}; options.names += "bcdefg"[{n}]; space.k = {n}; cfg.gain = 1; roam = not roam; roam = True
"""


def choose(rng, table, exact=("x",), anything=("x",)):
    template = rng.choice([entry.strip() for line in table.splitlines() for entry in line.split(";") if entry.strip()])
    picks = {name: rng.choice(exact[-4:] if rng.random() < 0.6 else exact) for name in "ABC"}
    picks |= {name: rng.choice(anything[-3:]) for name in "abc"}
    return template.format(**picks, d=rng.choice((0, -1)), n=rng.randint(-2, 3))


@functools.lru_cache(maxsize=4)
def code_of(source):
    return compile(source, "<program>", "exec")


def namespace(setup):
    cell = {"__name__": "cell", "NUMBERS": NUMBERS, "z": 0.0, "source": setup}
    exec(code_of(setup), cell)
    return cell


def definition(lines, results):
    return "\n    ".join(["def f(x, y, z):", *lines, f"return {', '.join(results)},"])


def runs(setup, lines, results):
    cell = namespace(setup)
    exec(definition(lines, results), cell)
    try:
        return all(result.numel() < 200_000 for result in cell["f"](*cell["prepare"](0), 0.0))
    except (wb.WorkbenchError, IndexError, TypeError):
        return False


def make_program(rng):
    rows, columns = rng.choice([(3, 3), (4, 4), (2, 5), (6, 8), (17, 17), (96, 96)])
    setup = SETUP.format(rows=rows, columns=columns, optimizer=rng.choice(OPTIMIZERS), roam=rng.random() < 0.4)
    lines, exact, anything = [], ["x", "y"], ["x", "y"]
    weights = [12, 4, rng.choice((0, 4)), rng.choice((0, 0, 1, 3))]
    for _ in range(rng.randint(3, 16)):
        [table] = rng.choices([EXACT, INEXACT, WRITES, BREAKS], weights)
        name, text = f"v{len(lines)}", choose(rng, table, exact, anything)
        line, made = (text, []) if table is WRITES else (f"{name} = {text}", [name])
        if runs(setup, [*lines, line], made or ["x"]):
            lines.append(line)
            anything += made
            exact += made if table is not INEXACT else []
    results = [anything[-1], *rng.sample(anything, 2)]
    ending = rng.choice(ENDINGS).format(a=anything[-1], b=rng.choice(anything))
    if ending and runs(setup, [*lines, ending], results):
        lines.append(ending)
    if rng.random() < 0.4:
        results = [f"{name}.detach()" for name in results]
    return setup, definition(lines, results)


def memory_of(tensor):
    """`numpy()` would tell the compiler that an outsider can write to it, and keep operators from waiting."""
    return tensor.detach()._data


def observe(cell, function, seed):
    """One call: all that a user could see afterwards."""
    args = cell["prepare"](seed)
    wb.set_rng_state(cell.setdefault("rng", wb.zeros(8, dtype=wb.uint8)))
    try:
        with wb.set_grad_enabled(cell["grad_mode"]):
            results, error = function(*args, cell["z"]), None
    except (wb.WorkbenchError, IndexError, TypeError) as caught:
        results, error = (), type(caught)
    for result in results[: seed % 3]:
        try:
            result.float().sum().backward(retain_graph=seed % 4 == 0)
        except wb.AutogradError as caught:  # It has no history, or what its graph saved is overwritten or freed.
            error = type(caught)
            for tensor in (*args, cell["w"], cell["bias"]):
                tensor.grad = None  # How far a pass had come is not specified.
    cell["rng"] = wb.get_rng_state()
    tensors = [*results, *args, cell["state"], cell["w"], cell["bias"], cell["box"].past]
    tensors += [tensor.grad for tensor in tensors[len(results) :] if tensor.grad is not None]
    arrays = [memory_of(tensor) for tensor in tensors]
    facts = {
        "error": error,
        "generator": cell["rng"].tolist(),
        "calls": len(cell["calls"]),
        "stored": repr((cell["box"].count, cell["box"].items[0], getattr(cell["box"].items[1], "shape", None))),
        "kinds": [(tensor.dtype, tuple(tensor.shape), tensor.requires_grad) for tensor in tensors],
        "same": [[a is b for b in tensors[:i]] for i, a in enumerate(tensors)],
        "shared": [[np.shares_memory(a, b) for b in arrays[:i]] for i, a in enumerate(arrays)],
    }
    return facts, arrays


def compare(expected, found):
    assert found[0] == expected[0], [
        (key, value, found[0][key]) for key, value in expected[0].items() if value != found[0][key]
    ]
    for number, (want, got) in enumerate(zip(expected[1], found[1], strict=True)):
        if want.tobytes() == got.tobytes():
            continue
        if want.dtype.kind == "f":
            tolerance = 1e-2 if want.dtype == np.float16 else 2e-4
            scale = 1 + float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=f"tensor {number}")
        else:
            np.testing.assert_array_equal(got, want, err_msg=f"tensor {number}")


def fuzz(seed, calls):
    """Call one random program, and return the compiled function's counts."""
    rng = random.Random(seed)
    setup, source = make_program(rng)
    eager, other = namespace(setup + source), namespace(setup + source)
    # Some programs are held to following, which small ones would leave. The rest choose their tiers.
    compiled, history, seen = (followed if seed % 3 == 0 else wb.compile)(other["f"]), [], []
    for call in range(calls):
        # Enough calls go by for it to replay, so that a missing guard would show. A family needs more.
        if (call + 1) % (19 if seed % 3 == 1 else 4) == 0:
            history.append(choose(rng, EDITS))
            for cell in (eager, other):
                exec(history[-1], cell)
        try:
            with warnings.catch_warnings(action="ignore"):
                with unplanned():
                    expected = observe(eager, eager["f"], call)
                seen = [*seen[-1:], (expected, observe(other, compiled, call))]
            for pair in seen:  # A call must also leave the last one's results alone.
                compare(*pair)
        except Exception as error:
            error.add_note(
                f"seed {seed}, call {call}, {eager['rows']} by {eager['columns']}\n{source}\nafter {history}"
            )
            raise
    return compiled.stats


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in range(0, 30, 10)], ids=str)
def test_compiled_equals_eager(seeds):
    assert sum(fuzz(seed, calls=20).replays for seed in seeds) > 10


if __name__ == "__main__":
    wanted, seed, totals = int(sys.argv[1]), int([*sys.argv, 1000][2]), collections.Counter()
    while totals["calls"] < wanted:
        try:
            stats = fuzz(seed, calls=200)
            totals.update(programs=1, calls=stats.calls, replays=stats.replays)
        except Exception as error:
            totals.update(failures=1)
            print(f"FAILED {type(error).__name__}: {str(error)[:700]}", *getattr(error, "__notes__", ()), sep="\n")
        seed += 1
        if seed % 25 == 0 or totals["calls"] >= wanted:
            print(f"before seed {seed}: {dict(totals)}", flush=True)
    sys.exit(bool(totals["failures"]))
