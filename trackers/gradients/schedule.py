"""Which optimizer steps get the per-parameter series, and which of those get histograms."""

from dataclasses import dataclass

DEFAULT_EVERY = 50
_HISTOGRAM_GAP_GROWTH = 4


@dataclass(frozen=True)
class Due:
    """What to record at one optimizer step besides the total gradient norm."""

    sample: bool = False
    histograms: bool = False


_NOTHING = Due()


class Schedule:
    """Samples the first optimizer step, and then one in `every`.

    It counts optimizer steps, since a run's step may count something else, such as environment
    steps. Where the two move together, samples fall on multiples of `every`, also after a resume,
    so that runs line up. Histograms are large, so they grow rarer: samples 0, 4, 12, 24 and so on.
    """

    def __init__(self, every: int) -> None:
        self.every = every
        self._since_sample: int | None = None
        self._previous_step: int | None = None
        self._samples = 0
        self._next_histograms = 0
        self._histogram_gap = 0

    def advance(self, step: int | None = None) -> Due:
        """Count one optimizer step. Without `step`, the answer depends on the count alone."""
        aligned = step is not None and step % self.every == 0 and self._previous_step == step - 1
        self._previous_step = step
        if self._since_sample is not None:
            self._since_sample += 1
            if self._since_sample < self.every and not aligned:
                return _NOTHING
        self._since_sample = 0
        histograms = self._samples == self._next_histograms
        if histograms:
            self._histogram_gap += _HISTOGRAM_GAP_GROWTH
            self._next_histograms += self._histogram_gap
        self._samples += 1
        return Due(sample=True, histograms=histograms)
