"""Notices a watched optimizer that yields no record: it never steps, or its step was traced too early."""

from typing import Any

import numpy as np

from ....core.evidence import OptimizerIdle
from ..graph.optimizer_hook import OptimizerHook
from ..graph.reductions import exact_squares, real
from ..graph.ring_buffer import eagerly
from ..graph.row_writer import RowWriter

_FIRST_NOTE = 16  # Idleness is noted after this many steps, then after twice as many, and so on.
_CHANGES_OF_A_LOOP = 3  # restoring a checkpoint changes the iterations too, but once


class IdleCheck:
    """Compares the optimizer's own count with the run's steps, until the first row arrives."""

    def __init__(self, optimizer: Any, hook: OptimizerHook, writer: RowWriter) -> None:
        self._optimizer, self._hook, self._writer = optimizer, hook, writer
        self._recorder = writer.reporter.recorder
        self._since = self._recorder.steps.step
        self._iterations = self._count()
        self._changes = 0
        self._noted = 0
        self._weights = self._weight_squares()

    def check(self, final: bool) -> None:
        if self._hook.steps_written:
            return
        step = self._recorder.steps.step
        if not self._recorder.steps.begun:
            self._since = step  # a resumed run may yet be rewound
        before, self._iterations = self._iterations, self._count()
        self._changes += before != self._iterations
        steps = step - self._since
        if self._changes >= _CHANGES_OF_A_LOOP or (final and self._changes and steps > 0):
            self._warn()
        elif (
            not self._changes
            and steps > self._noted
            and (final or steps >= max(_FIRST_NOTE, 2 * self._noted))
        ):
            self._noted = steps
            self._note(step, steps)
        if not self._weights.size:
            self._weights = self._weight_squares()

    def _warn(self) -> None:
        if not self._hook.traced.by_layout:
            self._recorder.warnings.once(
                "keras/traced",
                "The optimizer steps, but no gradients are recorded: its step was traced by tf.function "
                "before run.watch(). Call watch() first, or define the function again after it.",
            )

    def _note(self, step: int, steps: int) -> None:
        now = self._weight_squares()
        self._writer.store_parameters(step)
        self._writer.reporter.evidence.add(
            OptimizerIdle(
                step=step,
                optimizer=type(self._optimizer).__name__,
                steps=steps,
                backward_passes=None,
                optimizer_steps=0,
                since=self._since,
                weights_changed=not np.array_equal(now, self._weights) if self._weights.size else None,
                gradient_finite=None,
            )
        )

    def _count(self) -> int:
        with eagerly():
            return int(self._optimizer.iterations.numpy())

    def _weight_squares(self) -> Any:
        trainable = [each.variable for each in self._writer.variables().values() if each.variable.trainable]
        with eagerly():
            return exact_squares([real(variable) for variable in trainable[-2:]]).numpy()
