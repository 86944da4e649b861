"""Small PyTorch trainings, and norms worked out in NumPy to check the recorded ones against."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_pre_hooks

import gradwatch


def mlp(seed=0, *extra):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), *extra, nn.Linear(16, 3))


def batches(count, size=12, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return [
        (torch.randn(size, 8, generator=generator), torch.randint(3, (size,), generator=generator))
        for _ in range(count)
    ]


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def norm(*tensors):
    arrays = [tensor.detach().to_dense().cpu().double().numpy() for tensor in tensors]
    return float(np.sqrt(sum(np.square(array).sum() for array in arrays)))


def gradient_norm(model):
    return norm(*(p.grad for p in model.parameters() if p.grad is not None))


def train(model, optimizer, count, run=None):
    """A plain loop. Returns the total gradient norm of each step."""
    norms = []
    for batch in batches(count):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        norms.append(gradient_norm(model))
        optimizer.step()
        if run is not None:
            run.log({"train/loss": loss})
    return norms


def sgd(model, lr=0.1, **options):
    return torch.optim.SGD(model.parameters(), lr=lr, **options)


def stored(run):
    """Finish the run and read it back."""
    run.finish()
    return gradwatch.open().run(run.id)


def steps(view, name):
    return view.series(name).steps.tolist()


def values(view, name):
    return view.series(name).values.tolist()


def evidence(view, name):
    return [{"step": record.step, **record.data} for record in view.records("evidence", name=name)]


def same_weights(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


def attached_hooks(model, *optimizers):
    registry = torch.nn.modules.module
    found = [registry._global_forward_pre_hooks, registry._global_forward_hooks, _global_optimizer_pre_hooks]
    for optimizer in optimizers:
        found += [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
    for layer in model.modules():
        found += [layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks]
    for parameter in model.parameters():
        found += [parameter._backward_hooks, parameter._post_accumulate_grad_hooks]
    return sum(len(hooks or ()) for hooks in found)


def close_to(expected):
    return pytest.approx(expected, rel=1e-5)
