"""PPO, counted in environment steps, with a scope each for the actor and the critic.

The agent walks along a line, and is rewarded for staying near the middle.
"""

import torch
from torch import nn
from torch.distributions import Categorical

import gradwatch

ENVIRONMENTS, HORIZON, DISCOUNT, CLIP = 16, 16, 0.8, 0.2
torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 2))
critic = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
actor_optimizer = torch.optim.Adam(actor.parameters(), lr=0.01)
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=0.01)


@torch.no_grad()
def play():
    position = torch.rand(ENVIRONMENTS, 1) * 2 - 1
    history = []
    for _ in range(HORIZON):
        policy = Categorical(logits=actor(position))
        action = policy.sample()
        moved = position + 0.2 * (2 * action[:, None] - 1)
        history.append((position, action, policy.log_prob(action), -moved.abs().squeeze(1)))
        position = moved
    states, actions, log_probs, rewards = map(torch.stack, zip(*history, strict=True))
    returns = rewards.clone()
    for t in reversed(range(HORIZON - 1)):
        returns[t] += DISCOUNT * returns[t + 1]
    return states, actions, log_probs, returns, rewards.sum(0).mean()


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


# With auto_step=False only the assignment below moves the step.
with gradwatch.start("examples", name="pytorch-ppo", auto_step=False) as run:
    run.watch(actor, actor_optimizer, name="actor", every=8)
    run.watch(critic, critic_optimizer, name="critic", every=8)
    run.define("episode/return", goal="max")
    for _ in range(20):
        states, actions, old_log_probs, returns, episode_return = play()
        run.step += ENVIRONMENTS * HORIZON
        advantages = returns - critic(states).detach().squeeze(-1)
        for _ in range(4):
            ratio = (Categorical(logits=actor(states)).log_prob(actions) - old_log_probs).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            descend(actor_optimizer, -gain.mean())
            value_error = (critic(states).squeeze(-1) - returns).square().mean()
            descend(critic_optimizer, value_error)
        run.log({"episode/return": episode_return, "train/value_error": value_error})
    print(f"return after {run.step} environment steps: {episode_return:.2f}")
