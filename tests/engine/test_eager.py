import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sb3_ext.engine import Descent, NonFiniteError
from sb3_ext.engine.layers import FastLayers


def networks(make_optimizer):
    pair = [nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))]
    pair.append(copy.deepcopy(pair[0]))
    for network in pair:
        network.optimizer = make_optimizer(network)
    return pair


def torch_step(network, inputs, max_grad_norm):
    network.optimizer.zero_grad()
    network(inputs).square().sum().backward()
    nn.utils.clip_grad_norm_(network.parameters(), max_grad_norm)
    network.optimizer.step()


OPTIMIZERS = {
    "Adam": lambda net: torch.optim.Adam(net.parameters(), 0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "AdamW": lambda net: torch.optim.AdamW(net.parameters(), 0.1, weight_decay=0.3),
    "AMSGrad": lambda net: torch.optim.Adam(net.parameters(), 0.1, amsgrad=True),
    "two groups": lambda net: torch.optim.Adam(
        [{"params": net[0].parameters(), "lr": 0.3}, {"params": net[2].parameters()}]
    ),
    "SGD": lambda net: torch.optim.SGD(net.parameters(), 0.1, momentum=0.5),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("max_grad_norm", [0.5, 1e9])
def test_steps_equal_torchs_through_freezing_and_reloading(name, max_grad_norm):
    ours, reference = networks(OPTIMIZERS[name])
    descent = Descent("test", ours)
    for step, inputs in enumerate(torch.randn(8, 7, 3)):
        for network in (ours, reference):
            network[0].requires_grad_(step not in (2, 3))
        if step == 6:
            ours.optimizer.load_state_dict(copy.deepcopy(reference.optimizer.state_dict()))
        descent.minimize(ours(inputs).square().sum(), max_grad_norm)
        torch_step(reference, inputs, max_grad_norm)
        assert_close(ours.state_dict(), reference.state_dict())


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_the_step_that_is_traced_equals_torchs_and_skips_nan(name):
    ours, reference = networks(OPTIMIZERS[name])
    descent = Descent("test", ours)

    def step(inputs):
        descent.traced_state()
        descent.minimize(ours(inputs).square().sum(), 0.5)
        descent.tracing = True

    for inputs in torch.randn(4, 7, 3):
        step(inputs)
        torch_step(reference, inputs, 0.5)
    assert descent.take_failure() is None
    step(torch.full((7, 3), torch.nan))
    step(torch.randn(7, 3))
    assert_close(ours.state_dict(), reference.state_dict())
    assert_close(ours.optimizer.state_dict()["state"], reference.optimizer.state_dict()["state"])
    assert isinstance(descent.take_failure(), NonFiniteError)


def test_a_replaced_optimiser_is_used():
    network, _ = networks(OPTIMIZERS["Adam"])
    descent, before = Descent("test", network), copy.deepcopy(network.state_dict())
    network.optimizer = torch.optim.SGD(network.parameters(), 0.0)
    descent.minimize(network(torch.randn(7, 3)).sum())
    assert_close(network.state_dict(), before)


@pytest.mark.parametrize("shape", [(7, 200), (90, 200), (10, 9, 200)])
def test_fast_layers_give_the_same_values_and_first_and_second_derivatives(shape):
    activation = nn.ReLU()
    plain = nn.Sequential(nn.Linear(200, 150), activation, nn.Linear(150, 300, bias=False), activation, nn.GELU())
    inputs = torch.randn(shape, requires_grad=True)

    def results(network):
        outputs, leaves = network(inputs), [inputs, *network.parameters()]
        first = torch.autograd.grad(outputs.square().sum(), leaves, retain_graph=True)
        (slope,) = torch.autograd.grad(outputs.square().sum(), inputs, create_graph=True)
        return outputs, first, torch.autograd.grad(slope.square().sum(), leaves)

    assert_close(FastLayers(plain).run(results, plain), results(plain), atol=1e-3, rtol=1e-3)
    assert type(plain) is nn.Sequential and "forward" not in vars(plain)


def test_fast_layers_still_call_hooks():
    network = nn.Sequential(nn.Linear(3, 2))
    layers = FastLayers(network)
    network[0].register_forward_hook(lambda *_: torch.zeros(1))
    assert layers.run(network, torch.ones(3)).tolist() == [0]


def test_fast_convolutions_give_the_same_features_and_gradients():
    plain = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.Conv2d(5, 4, 2), nn.Flatten())
    images = torch.randn(2, 3, 7, 8)

    def results():
        return plain(images), torch.autograd.grad(plain(images).square().sum(), list(plain.parameters()))

    assert_close(FastLayers(plain).run(results), results(), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(
    not (hasattr(torch.backends.mkldnn, "matmul") and torch.backends.cpu.get_cpu_capability() == "AVX512"),
    reason="needs torch 2.9 and bfloat16 kernels",
)
def test_large_products_are_rounded_only_on_request():
    network, inputs = nn.Sequential(nn.Linear(200, 150)), torch.randn(90, 200)
    layers = FastLayers(network)
    exact = layers.run(network, inputs)
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        assert 1e-4 < (layers.run(network, inputs) - exact).abs().max() < 0.05
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = "none"
