"""Find the class weights of a loss whose call is in compiled code, and so cannot be noted."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .loss_calls import CALLS_KEPT, Call, original

# By the bytes of an output: compiled code does not round to half precision as it goes.
_TOLERANCES = {2: 1e-2}


class CompiledLosses:
    """Candidates from the variables of the code that runs the pass. One counts only if it gives the loss."""

    def __init__(self, variables: Iterable[Any]) -> None:
        torch = sys.modules["torch"]
        modules = [each for each in variables if issubclass(type(each), torch.nn.Module)]
        parts = dict.fromkeys(part for module in modules for part in module.modules())
        self._settings = [
            ("nll_loss", {"weight": part.weight}, part.ignore_index)
            if isinstance(part, torch.nn.NLLLoss)
            else (
                "cross_entropy",
                {"weight": part.weight, "label_smoothing": part.label_smoothing},
                part.ignore_index,
            )
            for part in parts
            if isinstance(part, torch.nn.CrossEntropyLoss | torch.nn.NLLLoss) and part.weight is not None
        ]
        known = {id(settings["weight"]) for _, settings, _ in self._settings}
        loose = (*variables, *(buffer for part in parts for buffer in part.buffers(recurse=False)))
        self._settings += [
            ("cross_entropy", {"weight": each}, -100)
            for each in {id(each): each for each in loose if id(each) not in known}.values()
            if type(each) is torch.Tensor and each.ndim == 1 and each.is_floating_point()
        ]

    def calls(self, outputs: Any, targets: Any) -> list[Call]:
        """Make the calls that the compiled code may have made."""
        torch = sys.modules["torch"]
        if not (type(outputs) is type(targets) is torch.Tensor) or targets.is_floating_point():
            return []
        if outputs.shape[:1] + outputs.shape[2:] != targets.shape:
            if outputs.shape[:-1] != targets.shape:
                return []
            outputs = outputs.movedim(-1, 1)
        return [call for call, _ in zip(self._calls(outputs, targets), range(CALLS_KEPT), strict=False)]

    def _calls(self, outputs: Any, targets: Any) -> Iterator[Call]:
        tolerance, classes = _TOLERANCES.get(outputs.element_size(), 1e-5), outputs.shape[1]
        for name, settings, ignored in self._settings:
            if len(settings["weight"]) == classes and outputs.device == targets.device:
                # On a GPU a label that is no class would trip an assertion that no program recovers from.
                labels = targets.long().where(
                    (targets >= 0) & (targets < classes) & (targets != ignored), -100
                )
                scores = outputs.detach().float()
                arguments = settings | {
                    "input": scores,
                    "target": labels,
                    "weight": settings["weight"].to(scores),
                }
                yield Call(original(name), arguments, original(name)(**arguments), tolerance)
