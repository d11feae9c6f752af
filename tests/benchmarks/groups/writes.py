"""Work whose time and memory should follow the job, and not the size of the tensor that it touches."""

from harness import Workload

LARGE = 20_000_000


def in_place(change):
    def setup(lib):
        x, y = lib.t.ones(LARGE), lib.t.ones(LARGE)
        return lambda: change(x, y)[:4].isfinite()

    return setup


def two_rows(lib):
    table, rows, values = lib.t.zeros(LARGE // 100, 100), lib.t.tensor([3, 9]), lib.randn(2, 100)

    def assign():
        table[rows] = values
        return table[3]

    return assign


def distances(lib):
    x = lib.randn(1000, 128)
    return lambda: lib.t.cdist(x, x, 1)


def loop_over_rows(lib):
    x = lib.randn(1000, 4096).requires_grad_()
    return lambda: lib.t.autograd.grad(lib.t.stack([row.sum() for row in x]).sum(), x)[0][0]


def loop_by_index(lib):
    x = lib.randn(200, 4096).requires_grad_()
    return lambda: lib.t.autograd.grad(lib.t.stack([x[i].sum() for i in range(200)]).sum(), x)[0][0]


def chain_of_views(lib):
    x = lib.randn(201).requires_grad_()

    def step():
        base = view = x * 1
        for _ in range(200):
            view = view[1:]
            view[0] += 1
        return lib.t.autograd.grad(base.sum(), x)

    return step


WORKLOADS = [
    Workload("mul_, 20M elements", in_place(lambda x, y: x.mul_(y))),
    Workload("normal_, 20M elements", in_place(lambda x, y: x.normal_())),
    Workload("uniform_, 20M elements", in_place(lambda x, y: x.uniform_())),
    Workload("normal_, peak memory", in_place(lambda x, y: x.normal_()), {"torch": 0.9}, measure="memory"),
    Workload("Two rows of 200,000 written by index", two_rows, {"torch": None}),
    Workload("cdist(p=1), 1,000 × 128", distances),
    Workload("Backward through a loop over 1,000 rows", loop_over_rows),
    Workload("Backward through x[i] for 200 rows", loop_by_index),
    Workload("Writes through a chain of 200 views", chain_of_views, {"torch": None}),
]
