"""A tiny GAN that draws digits, with a classifier that says what it reads in the drawings."""

from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ...trackers.run.run import Run
from . import digits
from .plan import Setting, start

_NOISE = 16
_PICTURES, _COLUMNS = 32, 8
_EPOCHS_BETWEEN_SAMPLES = 5


def train(name: str, lr: float) -> Run:
    setting = Setting(model="gan", hidden=128, lr=lr, batch_size=64, epochs=60)
    torch.manual_seed(setting.seed)
    pixels, hidden = digits.SIDE**2, setting.hidden
    generator = nn.Sequential(
        nn.Linear(_NOISE, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, pixels), nn.Sigmoid()
    )
    critic = nn.Sequential(nn.Linear(pixels, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, 1))
    draws, judges = (
        torch.optim.Adam(each.parameters(), lr, betas=(0.5, 0.999)) for each in (generator, critic)
    )
    images, fixed_noise = torch.tensor(digits.load()[0].images), torch.randn(_PICTURES, _NOISE)

    with start("pytorch", name, setting, "gan") as run:
        run.watch(generator, draws, name="generator", every=25)
        run.watch(critic, judges, name="discriminator", every=25)
        for epoch in range(1, setting.epochs + 1):
            for real in run.batches(torch.split(images[torch.randperm(len(images))], setting.batch_size)):
                fake = generator(torch.randn(len(real), _NOISE))
                critic_loss = _step(judges, _surprise(critic(real)) + _surprise(-critic(fake.detach())))
                generator_loss = _step(draws, _surprise(critic(fake)))
                run.log({"train/discriminator_loss": critic_loss, "train/generator_loss": generator_loss})
            if epoch == 1 or epoch % _EPOCHS_BETWEEN_SAMPLES == 0:
                _log_samples(run, generator(fixed_noise).detach().numpy())
    return run


def _surprise(logits: Tensor) -> Tensor:
    """The loss of calling these real."""
    return nn.functional.binary_cross_entropy_with_logits(logits, torch.ones_like(logits))


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()
    return loss


def _log_samples(run: Run, drawings: digits.Pixels) -> None:
    run.log_image("samples/drawings", digits.sheet(drawings, _COLUMNS))
    read = np.asarray(_reader().predict_proba(drawings[:_COLUMNS]))
    run.log_text("samples/captions", digits.captions(read, [f"Drawing {n + 1}" for n in range(_COLUMNS)]))


@cache
def _reader() -> LogisticRegression:
    training, _ = digits.load()
    return LogisticRegression(max_iter=300).fit(training.images, training.labels)
