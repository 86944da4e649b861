"""The methods of a `Run` that follow the training: its models, its batches and its validation."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ..gradients import DEFAULT_EVERY
from ..recording.recorder import Recorder
from .batch_ids import with_ids
from .batches import Batches
from .tracking import Tracking

if TYPE_CHECKING:
    from ..distributed.peers import Peers
    from ..validation import Validation

T = TypeVar("T")
Task = Literal["binary", "multiclass", "multilabel", "regression", "tokens"]


class TrainingMethods:
    """A base of `Run`, which sets these attributes."""

    _recorder: Recorder
    _tracking: Tracking
    _peers: "Peers | None"

    def watch(
        self, model: Any, optimizer: Any = None, *, name: str | None = None, every: int = DEFAULT_EVERY
    ) -> None:
        """Record the total gradient norm at each optimizer step, and each parameter's now and then.

        Call this once for each model. Calling it again for a model replaces that model's optimizer.

        Args:
            model: A PyTorch or Keras model, or a mapping of names to tensors.
            optimizer: The optimizer that trains it. If it is left out, it is looked for.
            name: Tells several models apart, as in `grad_norm/critic/total`.
            every: Each parameter is recorded once in this many optimizer steps.

        Raises:
            TypeError: `model` or `optimizer` is of a kind that cannot be watched.
            ValueError: `name` is empty, or `every` is not a whole number from 1.

        Example:
            run.watch(critic, critic_optimizer, name="critic")
        """
        self._tracking.watch(model, optimizer, name, every)

    def log_gradients(self, gradients: Any) -> None:
        """Record one optimizer step as `watch` would, from gradients that you have computed.

        Args:
            gradients: (gradient, variable) pairs, or a mapping of names to gradients. A gradient may be None.

        Raises:
            TypeError: An item is not such a pair.
            ValueError: There are no gradients, as when a `zip` has been read already.

        Example:
            run.log_gradients(zip(gradients, model.parameters()))
        """
        self._tracking.log_gradients(gradients)

    def batches(self, iterable: Iterable[T], ids: Callable[[T], Any] | None = None) -> Iterable[T]:
        """Yield the same items, and record the wait for them, the throughput and the samples seen.

        Args:
            iterable: A loader, a dataset or any other source of batches.
            ids: A function that gives the ids of a batch's examples, which a finding about that batch then
                names. A map-style `DataLoader` needs none: its ids are the dataset's indices.

        Raises:
            TypeError: `ids` is not a function.

        Example:
            for x, y in run.batches(loader):
                ...
        """
        if ids is not None and not callable(ids):
            raise TypeError(
                f"ids must be a function of the batch, as in lambda batch: batch[2], but got {ids!r:.60}."
            )
        return Batches(
            iterable,
            self._recorder.steps.loaded,
            self._recorder.steps.load_begins,
            read=partial(with_ids, self._recorder, ids),
        )

    @contextmanager
    def loading(self, samples: int | None = None) -> Iterator[None]:
        """Record the block as a wait for input, in a loop that has no iterable for `batches`.

        Args:
            samples: How many examples the block loads.

        Raises:
            TypeError: `samples` is not a whole number from 0.

        Example:
            with run.loading(samples=64):
                x, y = get_batch()
        """
        if samples is not None and not (hasattr(samples, "__index__") and samples >= 0):
            raise TypeError(f"samples must be a whole number from 0, but got {samples!r:.60}.")
        self._recorder.steps.load_begins()
        began = time.perf_counter()
        yield
        self._recorder.steps.loaded(time.perf_counter() - began, None if samples is None else int(samples))

    def validation(
        self,
        task: Task | None,
        *,
        scope: str = "val",
        step: int | None = None,
        outputs: Literal["logits", "probabilities"] | None = None,
        classes: Sequence[Any] | None = None,
        ignore_index: int | None = -100,
        metrics: Mapping[str, Callable[..., Any]] | None = None,
        confusion_metrics: Mapping[str, Callable[..., Any]] | None = None,
        ranks: Literal["all", "local"] = "all",
        loader: Any = None,
        worst: int = 32,
    ) -> "Validation":
        """Make one pass over a whole set. Call its `update` for each batch, inside a `with` block.

        Args:
            task: What the model predicts. With None, only the loss and `metrics` are averaged.
            scope: The start of the series' names, as in `val/accuracy`.
            step: The step to store at. By default, the run's step rules choose it.
            outputs: Whether they are "logits" or "probabilities". By default the data decides.
            classes: The names of the classes, in the order of the outputs.
            ignore_index: Targets with this label are left out.
            metrics: Functions of (outputs, targets) that give one value for each example, by name.
            confusion_metrics: Functions of the whole set's confusion matrix, by name.
            ranks: In a distributed job, "all" adds up the ranks' examples and "local" takes this rank's.
            loader: The loader that the pass reads, if that is not the last one to be started. The examples
                that its sampler repeats are left out.
            worst: How many of the examples with the highest loss to keep.

        Raises:
            TypeError, ValueError: An argument is not valid, or does not fit the task.

        Example:
            with run.validation("multiclass") as val:
                for x, y in loader:
                    val.update(model(x), y)
            print(val.result["accuracy"])
        """
        from ..validation import Validation, check_options

        options = check_options(
            task,
            scope=scope,
            step=step,
            outputs=outputs,
            classes=classes,
            ignore_index=ignore_index,
            metrics=metrics,
            confusion_metrics=confusion_metrics,
            ranks=ranks,
            worst=worst,
        )
        return Validation(self._recorder, options, loader, self._peers, self._tracking.probe_modes)
