"""Several models and optimizers in one run keep their series apart."""

import pytest
import torch
from support.torch_runs import (
    batches,
    close_to,
    evidence,
    gradient_norm,
    mlp,
    sgd,
    steps,
    stored,
    train,
    values,
)
from torch import nn


def train_gan(generator, critic, generator_optimizer, critic_optimizer):
    norms = {"generator": [], "critic": []}
    for real, _ in batches(6):
        fake = generator(torch.randn(12, 4))
        critic_optimizer.zero_grad()
        (critic(fake.detach()).mean() - critic(real).square().mean()).backward()
        norms["critic"].append(gradient_norm(critic))
        critic_optimizer.step()
        generator_optimizer.zero_grad()
        (-critic(fake).mean()).backward()
        norms["generator"].append(gradient_norm(generator))
        generator_optimizer.step()
    return norms


@pytest.mark.parametrize("style", ["two models", "one model twice", "list", "found"])
def test_each_optimizer_of_a_gan_has_its_own_scope(run, style):
    gan = nn.ModuleDict({"generator": nn.Linear(4, 8), "critic": mlp()})
    optimizers = {name: sgd(part) for name, part in gan.items()}
    if style in ("list", "found"):
        run.watch(gan, list(optimizers.values()) if style == "list" else None)
    else:
        for name, optimizer in optimizers.items():
            run.watch(gan[name] if style == "two models" else gan, optimizer, name=name)
    expected = train_gan(*gan.values(), *optimizers.values())
    view = stored(run)
    for name in gan:
        assert steps(view, f"grad_norm/{name}/total") == steps(view, f"optim/{name}/lr") == list(range(6))
        assert values(view, f"grad_norm/{name}/total") == close_to(expected[name])
        assert view.facts()[f"gradients/{name}"]["accumulation"] == 1
    assert {item["cleared"] for item in evidence(view, "gradients_cleared")} == {True}


def test_two_models_without_names_do_not_mix(run, caplog):
    generator, critic = nn.Linear(4, 8), mlp()
    optimizers = sgd(generator), sgd(critic)
    run.watch(generator, optimizers[0])
    run.watch(critic, optimizers[1])
    expected = train_gan(generator, critic, *optimizers)
    view = stored(run)
    assert values(view, "grad_norm/total") == close_to(expected["critic"])
    assert values(view, "grad_norm/linear/total") == close_to(expected["generator"])
    assert caplog.text.count("Pass name=") == 1
    caplog.clear()


@pytest.mark.parametrize("name_again", ["net", None])
def test_watching_again_replaces_the_optimizer(run, name_again):
    model = mlp()
    first, second = sgd(model), torch.optim.Adam(model.parameters(), lr=0.01)
    run.watch(model, first, name="net")
    expected = train(model, first, 2)
    run.watch(model, second, name=name_again)
    expected += train(model, second, 2)
    assert not first._optimizer_step_pre_hooks
    view = stored(run)
    assert values(view, "grad_norm/net/total") == close_to(expected)
    assert values(view, "optim/net/lr") == [0.1, 0.1, 0.01, 0.01]
