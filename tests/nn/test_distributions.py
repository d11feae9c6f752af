import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")


@pytest.mark.parametrize(
    "text",
    [
        "Normal(x, 2.0 * x)",
        "Uniform(0.0, 1 + x)",
        "Bernoulli(x)",
        "Bernoulli(logits=x)",
        "Categorical(x)",
        "Categorical(logits=3 * x)",
        "Independent(Normal(1.0, x), 1)",
    ],
)
def test_distribution_agrees_with_pytorch(text):
    def measure(lib):
        lib.manual_seed(0)
        x = lib.tensor([[0.1, 0.5, 0.9], [0.7, 0.2, 0.3]], dtype=lib.float64)
        p, q = (eval(text, vars(lib.distributions) | {"x": values}) for values in (x, x / 2 + 0.1))
        exact = [p.log_prob(lib.ones_like(p.sample((2,)))), p.entropy()]
        exact += [] if "Uniform" in text else [lib.distributions.kl_divergence(p, q)]
        draws = p.sample((20_000,)).double()
        return [value.numpy() for value in exact], np.array([draws.mean(0).numpy(), draws.std(0).numpy()])

    ours, theirs = measure(wb), measure(torch)
    wb.testing.assert_close(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], atol=0.06)
