"""Moments of the ranks' exchange that real processes meet too rarely to test."""

from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

from gradwatch.trackers.gradients.reporter import Reporter
from gradwatch.trackers.recording.recorder import Recorder
from gradwatch.trackers.torch.measuring import shards


def test_peer_does_not_wait_for_rank_0_when_that_leaves_just_after_being_seen(monkeypatch):
    real = dist.HashStore()
    real.set_timeout(timedelta(milliseconds=10))  # a wait raises, where in a job it lasts for minutes
    store = mock.Mock(wraps=real)
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
    monkeypatch.setattr(dist, "get_rank", iter([0, 1]).__next__)
    monkeypatch.setattr(shards, "owners", lambda tensor: [0, 1, 2])
    first, peer = (shards.Shards(Reporter(Recorder(), None, every=1)) for _ in range(2))

    def check_and_then_leave(keys):
        found = real.check(keys)
        first.give_up("rank 2 does not watch it")
        return found

    store.check.side_effect = check_and_then_leave
    peer.learn_layout({"weight": torch.ones(1)}, {})
    peer.close()
    assert not first.working
