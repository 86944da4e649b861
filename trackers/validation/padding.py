"""Find the repeated example with which a `DistributedSampler` evens out the ranks' shards."""

from typing import Any


class Padding:
    """Follows a pass through one rank's shard, whose real examples come first."""

    def __init__(self, loader: Any) -> None:
        sampler = _distributed_sampler(loader)
        self.shards: int = sampler.num_replicas if sampler is not None else 1
        self._batch: int | None = getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
        self._size = self._real = self._seen = 0
        if sampler is not None:
            self._size = len(sampler)
            self._real = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))

    @property
    def overrun(self) -> bool:
        """Whether more examples came than the shard has, so that the padding was not where it was sought."""
        return self._real < self._size < self._seen

    def real_part(self, length: int) -> int:
        """Say how much of the next batch's first axis is real."""
        left = self._size - self._seen
        examples = length
        if self._batch and 0 < min(self._batch, left) < length:
            examples = min(self._batch, left)  # the axis holds their tokens or pixels, flattened
        padded = max(min(self._seen + examples, self._size) - max(self._seen, self._real), 0)
        self._seen += examples
        return length - padded * length // examples


def _distributed_sampler(loader: Any) -> Any:
    if loader is None:
        return None
    if not hasattr(loader, "__iter__"):
        raise TypeError(f"loader must be the DataLoader that the pass reads, but got {loader!r:.80}.")
    sampler = getattr(loader, "sampler", None)
    batched = (
        getattr(getattr(loader, "batch_sampler", None), "sampler", None),
        getattr(sampler, "sampler", None),
    )
    for candidate in (loader, sampler, *batched):
        if any(kind.__name__ == "DistributedSampler" for kind in type(candidate).__mro__):
            return candidate
    return None
