"""Every distribution, transform and divergence, beside PyTorch's."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.stats

import tensor_workbench as wb
from support import require
from tensor_workbench import distributions as D

torch = require("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.array([[0.1, 0.5, 0.9], [0.7, 0.2, 0.3]])
DISTRIBUTIONS = """
Bernoulli(x); Bernoulli(logits=x); Beta(4 * x, 0.8); Binomial(7, x); Binomial(3, logits=x); Categorical(x)
Categorical(logits=3 * x); Cauchy(x, x); Chi2(5 * x); ContinuousBernoulli(0.9 * x)
ContinuousBernoulli(logits=9 * x - 4); Dirichlet(4 * x); Exponential(x); FisherSnedecor(6 * x, 20 * x); Gamma(4 * x, x)
GeneralizedPareto(1, 2, x.float() - 0.4); Geometric(x); Gumbel(x, x); HalfCauchy(x); HalfNormal(x)
Independent(Normal(1.0, x), 1); InverseGamma(9 * x, x); Kumaraswamy(5 * x, 2.0); LKJCholesky(3, 3 * x); Laplace(x, x)
LogNormal(x, x); LogisticNormal(x, x); LowRankMultivariateNormal(x, x.T, x[0])
MixtureSameFamily(Categorical(x), Normal(3 * x, x)); Multinomial(5, x)
MixtureSameFamily(Categorical(x[:, 0]), Dirichlet(x + 1)); MultivariateNormal(x, s); NegativeBinomial(4 * x, x)
MultivariateNormal(x[0], precision_matrix=t.stack([s, 2 * s])); MultivariateNormal(x, scale_tril=s.tril())
Normal(x, 2 * x); OneHotCategorical(x); OneHotCategoricalStraightThrough(logits=x); Pareto(x, 9 * x); Poisson(9 * x)
StudentT(9 * x, x, 2.0); RelaxedBernoulli(x[1, 0], x); RelaxedOneHotCategorical(x[0, 2], logits=x); Uniform(-x, 1 + x)
VonMises(x, 9 * x); Weibull(x, 1 + x); Wishart(5 + x[0], s)
TransformedDistribution(Normal(x, 1.0), [TanhTransform(), AffineTransform(x, -2)])
TransformedDistribution(Normal(x[0, 0], 1.0).expand([3]), AffineTransform(x, 2.0, event_dim=1))
"""
TRANSFORMS = """
AbsTransform(); AffineTransform(x[0], -x[1]); ExpTransform(); PowerTransform(x[0] - 2); SigmoidTransform()
SoftplusTransform(); TanhTransform(cache_size=1); SoftmaxTransform(); StickBreakingTransform(); CorrCholeskyTransform()
ReshapeTransform((2, 3), (6,)); IndependentTransform(ExpTransform(), 1); CumulativeDistributionTransform(Normal(x, 1.0))
CatTransform([ExpTransform(), TanhTransform()], -1, [1, 2]); StackTransform([ExpTransform(), identity_transform])
ComposeTransform([ExpTransform(), StickBreakingTransform(), AffineTransform(1.0, 2.0)]); SigmoidTransform().inv
ComposeTransform([ReshapeTransform((2, 3), (6,)), CorrCholeskyTransform(), LowerCholeskyTransform()])
ComposeTransform([CorrCholeskyTransform(), PositiveDefiniteTransform()]); biject_to(constraints.simplex)
biject_to(constraints.interval(x, 2.0)); transform_to(constraints.independent(constraints.less_than(x), 1))
"""


@pytest.fixture(autouse=True)
def without_compiling():
    before = wb.get_jit_mode()
    wb.set_jit_mode("never")
    yield
    wb.set_jit_mode(before)


def each(table):
    return pytest.mark.parametrize("text", [text.strip() for text in table.replace("\n", ";").split(";") if text])


def made(lib, text, values=X):
    x = lib.tensor(values, requires_grad=True)
    names = {name: getattr(lib.distributions, name) for name in (*torch.distributions.__all__, "constraints")}
    return eval(text, names | {"x": x, "s": x.T @ x + lib.eye(3, dtype=x.dtype), "t": lib}), x


def compare(answer, subjects, queries):
    """What PyTorch can answer must agree, in value and gradient. It may lack what we have."""
    for query in queries:
        try:
            expected = answer(torch, subjects[1], query)
        except NotImplementedError:
            continue
        for ours, theirs in zip(answer(wb, subjects[0], query), expected, strict=True):
            assert np.shape(ours) == np.shape(theirs), query
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, err_msg=query)


def answering(**arrays):
    def answer(lib, subject, query):
        (p, x), given = subject, {name: lib.tensor(array) for name, array in arrays.items()}
        result = eval(query, {"p": p, "x": x, "D": lib.distributions} | given)
        if not isinstance(result, lib.Tensor):
            return [np.array(result)]
        if "log_prob" not in query and "jacobian" not in query:
            return [result.detach().numpy()]
        return [result.detach().numpy(), lib.autograd.grad(result.sum() + x.sum(), x, retain_graph=True)[0].numpy()]

    return answer


def test_every_name_is_there_and_is_tried():
    assert set(torch.distributions.__all__) <= set(D.__all__)
    untried = {name for name in torch.distributions.__all__ if name not in DISTRIBUTIONS + TRANSFORMS}
    assert untried == {"ExponentialFamily", "kl_divergence", "register_kl"}
    assert set(torch.distributions.constraints.__all__) == set(D.constraints.__all__)


@each(DISTRIBUTIONS)
def test_a_distribution_has_pytorchs_numbers(text):
    torch.manual_seed(0)
    subjects = made(wb, text), made(torch, text)
    answer = answering(v=subjects[1][0].sample((2,)).numpy(), u=np.array(0.3))
    queries = """p.log_prob(v); p.cdf(v); p.icdf(u); p.entropy(); p.mean; p.mode; p.variance; p.stddev
        p.enumerate_support(); (p.batch_shape + (0,) + p.event_shape); p.support.check(v); p.support.is_discrete
        p.has_rsample; p.expand((2, *p.batch_shape)).log_prob(v); p.expand((4, *p.batch_shape)).sample((5,)).shape"""
    queries = queries.replace("p.mode; ", "") if "Kumaraswamy" in text else queries  # PyTorch's is always NaN.
    compare(answer, subjects, [query.strip() for query in queries.replace("\n", ";").split(";")])
    assert b"._" not in pickle.dumps(type(subjects[0][0])) and repr(subjects[0][0])


@each(DISTRIBUTIONS)
def test_draws_follow_pytorchs_and_lie_in_the_support(text):
    wb.manual_seed(0), torch.manual_seed(0)
    (ours, _), (theirs, _) = made(wb, text), made(torch, text)
    draws, expected = ours.sample((2000,)), theirs.sample((2000,))
    assert ours.support.check(draws).all() and not draws.requires_grad and draws.numpy().dtype == expected.numpy().dtype
    if "LKJ" in text:  # PyTorch's draws do not follow its own density. Each correlation is a scaled beta draw.
        shape = 3 * X + 0.5
        expected = torch.tensor(scipy.stats.beta(shape, shape).rvs((2000, 2, 3), 0) * 2 - 1)
        draws = (draws @ draws.mT)[..., 2, 1]
    a, b = (np.sort(x.numpy().reshape(2000, -1), 0).T for x in (draws, expected))
    gaps = [
        np.abs(np.searchsorted(x, y, "right") - np.searchsorted(y, y, "right")).max() for x, y in zip(a, b, strict=True)
    ]
    assert max(gaps) / 2000 < 0.07  # The Kolmogorov-Smirnov distance that chance passes once in 10,000 times.


@pytest.mark.parametrize("text", ["Gamma(4 * x, 2 - x)", "Beta(x, 2.0)", "Dirichlet(x)", "Wishart(4 + x[0, 0], s)"])
def test_gradients_flow_through_draws(text):
    wb.manual_seed(0)
    p, x = made(wb, text, X + 0.5)
    weights = wb.arange(p.mean.numel()).view(p.mean.shape) / p.mean.numel()
    slopes = [
        wb.autograd.grad((y * weights).sum(), x, retain_graph=True)[0] for y in (p.rsample((8000,)).mean(0), p.mean)
    ]
    np.testing.assert_allclose(*slopes, rtol=0.05, atol=0.05 * slopes[1].abs().max().item())


@each(TRANSFORMS)
def test_a_transform_has_pytorchs_numbers(text):
    queries = [
        "p(x)",
        "p.inv(p(x))",
        "p.log_abs_det_jacobian(x, p(x))",
        "p.inv.log_abs_det_jacobian(p(x), x)",
        "p.bijective",
    ]
    queries += ["p.sign", "p.forward_shape(x.shape)", "p.inverse_shape(p(x).shape)", "p.codomain.check(p(x))"]
    compare(answering(), (made(wb, text), made(torch, text)), [*queries, "p.domain.event_dim", "p == p.inv.inv"])


def test_every_divergence_that_pytorch_knows_agrees():
    texts = [text.strip() for text in DISTRIBUTIONS.replace("\n", ";").split(";") if text]
    texts = [text.replace("5 + x[0]", "5 + x[0, 0]") for text in texts]  # PyTorch mixes up a batch of Wisharts.
    texts += ["Uniform(x / 2, x)", "Uniform(-1.0, 4 + x)", "Pareto(x / 9, 3.0)"]
    firsts, seconds = (
        [(text, made(wb, text, x)[0], made(torch, text, x)[0]) for text in texts] for x in (X, X[::-1] / 2 + 0.1)
    )
    seen = set()
    for (name, p, their_p), (other, q, their_q) in itertools.product(firsts, seconds):
        try:
            expected = torch.distributions.kl_divergence(their_p, their_q).detach().numpy()
        except (NotImplementedError, RuntimeError):
            continue
        seen.add((type(p).__name__, type(q).__name__))
        np.testing.assert_allclose(D.kl_divergence(p, q).detach(), expected, 1e-5, 1e-6, err_msg=f"{name} from {other}")
    known = {(a.__name__, b.__name__) for a, b in torch.distributions.kl._KL_REGISTRY}
    assert {first for first, _ in known - seen} <= {"ExponentialFamily", "TransformedDistribution"}


def test_a_users_distribution_gets_checks_expansion_entropy_and_a_divergence():
    class Wait(D.ExponentialFamily):
        arg_constraints, _mean_carrier_measure = {"rate": D.constraints.positive}, 0
        _natural_params = property(lambda self: (-self.rate,))

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape)

        def _log_normalizer(self, x):
            return -(-x).log()

    a, b = wb.tensor([1.0, 2.0]), wb.tensor(3.0)
    wb.testing.assert_close(Wait(b).expand([2]).entropy(), D.Exponential(b).entropy().expand(2))
    wb.testing.assert_close(D.kl_divergence(Wait(a), Wait(b)), D.kl_divergence(D.Exponential(a), D.Exponential(b)))
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(Wait(a), D.Chi2(b))
    D.register_kl(Wait, D.Gamma)(lambda p, q: "found")
    assert D.kl_divergence(Wait(a), D.Chi2(b)) == "found"
    with pytest.raises(ValueError, match="rate of this Wait"):
        Wait(-a)


@each("""
Bernoulli(x + 1); Categorical(x - 0.3); Categorical(-x); Categorical(x).log_prob(x[0, 0]); Exponential(x).log_prob(-x)
Normal(x, -x); Normal(x / 0 * 0, 1.0); Uniform(x, 0.5); Beta(x, x).log_prob(2 * x); MultivariateNormal(x, -s); Chi2(-x)
MultivariateNormal(x, s.tril()); Poisson(x).log_prob(x); LogNormal(x, -x); Dirichlet(x).log_prob(x); Geometric(0 * x)
OneHotCategorical(x).log_prob(x); Normal(x, x).log_prob(x.T); Binomial(2, x).log_prob(0 * x + 3)
RelaxedBernoulli(x, 2 * x)
""")
def test_bad_parameters_and_values_raise_by_default(text):
    with pytest.raises(ValueError):
        made(wb, text)


def test_checks_are_compiled_and_batched_and_can_be_turned_off():
    def score(scale):
        return D.Normal(0.0, scale).log_prob(scale) + D.Categorical(logits=scale[None]).entropy()

    for run in (wb.vmap(score), wb.compile(wb.vmap(score), fullgraph=True)):
        assert all(run(wb.ones(2)).isfinite().all() for _ in range(3))
        with pytest.raises(ValueError, match="scale of this Normal"):
            run(-wb.ones(2))
    assert D.Normal(0.0, -1.0, validate_args=False).entropy().isnan()
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.Exponential(1.0).log_prob(wb.tensor(-5.0)) == 5
    finally:
        D.Distribution.set_default_validate_args(True)


def test_the_mode_of_a_kumaraswamy_is_the_peak_of_its_density():
    p, grid = D.Kumaraswamy(2.5, 3.0), wb.linspace(0, 1, 1001)
    assert abs(grid[p.log_prob(grid).argmax()] - p.mode) < 1e-3


def test_extreme_parameters_give_finite_scores():
    wb.manual_seed(0)
    masked = wb.tensor([0.0, -wb.inf], requires_grad=True)
    tiny = wb.full((3,), 1e-3)
    for p in (
        D.Dirichlet(tiny),
        D.Beta(tiny, tiny),
        D.Gamma(tiny, 1.0),
        D.Bernoulli(logits=masked),
        D.VonMises(0.0, 1e4),
    ):
        assert p.log_prob(p.sample((200,))).isfinite().all(), p
    (D.Categorical(logits=masked).entropy() + D.kl_divergence(*[D.Categorical(logits=masked)] * 2)).backward()
    assert masked.grad.isfinite().all()
