"""The optimizers that a model's `train_step` may use, and the name that each one's series get."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from .. import versions
from ..paths import named_layers, named_variables


def find_optimizers(model: Any) -> dict[Any, str]:
    """Each optimizer that the model or a part of it holds, with a name made from where it is held."""
    found: dict[Any, str] = {}
    for path, layer in named_layers(model):
        for attribute, value in list(vars(layer).items()):
            held = value.items() if isinstance(value, Mapping) else [("", value)]
            for key, each in enumerate(value[:64]) if isinstance(value, list | tuple) else held:
                if versions.is_optimizer(each):
                    bare = re.sub(r"(^|_)opt(im|imi[sz]er)?s?($|_)", "_", attribute).strip("_")
                    found.setdefault(each, "/".join(filter(None, (path, bare, str(key)))) or "optimizer")
    inner = {getattr(each, "inner_optimizer", None) for each in found}
    return {each: name for each, name in found.items() if each not in inner}


def trained_part(model: Any, keys: Collection[int]) -> tuple[str, Any] | None:
    """The one sub-model, such as a GAN's generator, that holds all these variables."""
    for path, layer in named_layers(model):
        if path and "/" not in path and set(keys) <= named_variables(layer).keys():
            return path, layer
    return None
