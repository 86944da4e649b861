"""Meta-learning in the style of MAML: gradients come from `autograd.grad`, and there is no optimizer."""

import torch
from torch import nn
from torch.func import functional_call

import gradwatch

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
parameters = dict(model.named_parameters())


def error(weights, amplitude):
    x = torch.rand(32, 1) * 6 - 3
    return nn.functional.mse_loss(functional_call(model, weights, (x,)), amplitude * x.sin())


with gradwatch.start("examples", name="pytorch-functional") as run:
    run.watch(model, every=20)  # names the parameters, and adds their norms and updates
    for _ in range(200):
        amplitude = 0.5 + torch.rand(())
        inner = torch.autograd.grad(error(parameters, amplitude), model.parameters(), create_graph=True)
        adapted = {name: p - 0.02 * g for (name, p), g in zip(parameters.items(), inner, strict=True)}
        loss = error(adapted, amplitude)
        gradients = torch.autograd.grad(loss, model.parameters())
        run.log({"train/loss": loss})
        run.log_gradients(zip(gradients, model.parameters(), strict=True))
        with torch.no_grad():
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter -= 0.05 * gradient
    print(f"loss after adapting: {loss.item():.3f}")
