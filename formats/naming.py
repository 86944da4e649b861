"""From other tools' tags to gradwatch's series names, so that imported and tracked runs share charts."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..core.limits import MAX_NAME_LENGTH, storable
from ..core.names import DIAGNOSTIC_SCOPES, is_under

_SCOPES = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Keyed by the name without case or separators.
_METRICS = {
    **{name: name for name in ("loss", "accuracy", "precision", "recall", "f1", "mcc", "auroc", "auc")},
    **{name: name for name in ("mae", "mse", "rmse", "r2", "perplexity")},
    **dict.fromkeys(
        ("acc", "accs", "accuracies", "binaryaccuracy", "categoricalaccuracy", "multiclassaccuracy"),
        "accuracy",
    ),
    **dict.fromkeys(("sparsecategoricalaccuracy", "accuracytop1"), "accuracy"),
    **dict.fromkeys(("f1score", "binaryf1score"), "f1"),
    "losses": "loss",
    "binaryprecision": "precision",
    "binaryrecall": "recall",
    "rocauc": "auroc",
    "meanabsoluteerror": "mae",
    "meansquarederror": "mse",
    "rootmeansquarederror": "rmse",
    "r2score": "r2",
    "ppl": "perplexity",
}
_UNSCOPED = {
    **dict.fromkeys(("lr", "learningrate"), "optim/lr"),
    **dict.fromkeys(("gradnorm", "gradientnorm", "globalgradnorm", "grad20normtotal"), "grad_norm/total"),
}

_WORD = "|".join(_SCOPES)
_SCOPE_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        rf"(?P<scope>{_WORD})/(?P<rest>.+)",
        rf"(?P<rest>.+)/(?P<scope>{_WORD})",
        rf"(?P<scope>{_WORD})[-_. ](?P<rest>.+)",
        rf"(?P<rest>[^/]+)[-_. ]\(?(?P<scope>{_WORD})\)?",
        rf"(?:loss|losses|metrics?|accuracy|acc)/(?P<scope>{_WORD})[-_. ](?P<rest>[^/]+)",
        rf"(?P<scope>{_WORD})(?P<rest>(?-i:[A-Z][a-z])[^/]*|loss|acc|accuracy)",
    )
]
_LEARNING_RATE = re.compile(
    r"(?:charts/|params/)?learning_rate|lr-(?:adam|sgd|rmsprop|ada|lion|nadam|radam)\w*"
)
_YOLO_METRIC = re.compile(r"metrics/(accuracy_top[15]|map.*|(?:precision|recall)\(.\))")
_LOOKS_LIKE_METRIC = re.compile(
    r"loss|(?<![a-z])(?:[am]?acc|accuracy|reward|rew|return|lr|learning.rate|f1|auc|auroc|mae|r?mse|m?iou|dice|bleu"
    r"|perplexity|ppl|precision|recall|top[15]|psnr|wer|entropy)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Origin:
    """Where a set of tags was found."""

    scope: str | None = None  # from a folder such as `validation/`, or a column such as `mode`
    label: str = ""  # the folder or file, which tells apart tags that are the same
    leaf: str = ""  # the key that `add_scalars` put in a folder's name
    prefix: str = ""  # goes before each tag
    verbatim: bool = False  # gradwatch wrote these names
    headers: bool = False  # column headers, whose case and spacing mean nothing


def scope_of(word: str) -> str | None:
    return _SCOPES.get(unicodedata.normalize("NFKC", word).lower().strip(" ."))


def scope_in(tag: str) -> str | None:
    """The scope that a tag names by itself."""
    return _split_scope(tag)[0]


def is_usual_metric(name: str) -> bool:
    """Whether this is a metric that has a series of its own in each scope, such as `acc` or `loss`."""
    return squash(name) in _METRICS


def looks_like_metric(name: str) -> bool:
    return _LOOKS_LIKE_METRIC.search(name) is not None


def squash(name: str) -> str:
    """The name without case, padding or separators."""
    return re.sub(r"[-_.\s]", "", name.lower())


def assign_names(
    tags: Sequence[str], origin: Origin, taken: Iterable[str], neighbours: Collection[str] = ()
) -> dict[str, str]:
    """Give each tag a series name of its own. `neighbours` are other tags from the same origin."""
    used = set(taken)
    known = [tag.removeprefix("epoch_") for tag in (*tags, *neighbours)]
    validated = {_metric(rest) for scope, rest in map(_split_scope, known) if scope in ("val", "test")}
    trained = {_metric(rest) for scope, rest in map(_split_scope, known) if scope == "train"}
    wanted = {tag: _preferred(tag, origin, validated - trained) for tag in tags}
    names = {}
    # A tag that is already the name keeps it; next comes the one that needs no alias.
    for tag in sorted(tags, key=lambda tag: (wanted[tag] != tag, not wanted[tag].endswith(tag.lower()))):
        names[tag] = next(name for name in _candidates(tag, wanted[tag], origin) if name not in used)
        used.add(names[tag])
    return names


def counts_epochs(tag: str, origin: Origin, first_step: int, neighbours: Collection[str]) -> bool:
    """Whether an event file's tag is counted in epochs, as Keras's `epoch_*` and all of YOLO's are."""
    if origin.verbatim:
        return False
    if "lr/pg0" in neighbours or "x/lr0" in neighbours or _YOLO_METRIC.fullmatch(tag.lower()):
        return True
    return tag.startswith("epoch_") and (first_step <= 1 or origin.scope is not None)


def _candidates(tag: str, preferred: str, origin: Origin) -> Iterator[str]:
    plain = "/".join(filter(None, (tag, origin.leaf)))
    choices = [preferred, f"{origin.label}/{plain}" if origin.label and not origin.leaf else plain]
    numbered = (f"{storable(preferred)[: MAX_NAME_LENGTH - 12]} ({number})" for number in itertools.count(2))
    return (storable(name)[:MAX_NAME_LENGTH] or "unnamed" for name in itertools.chain(choices, numbered))


def _preferred(tag: str, origin: Origin, only_validated: Collection[str]) -> str:
    if origin.verbatim:
        return tag
    tag = origin.prefix + "/".join(filter(None, (tag, origin.leaf)))
    tag = "_".join(unicodedata.normalize("NFKC", tag).lower().split()) if origin.headers else tag
    lower = tag.lower()
    if is_under(tag, (*DIAGNOSTIC_SCOPES, "train_eval")) and origin.scope in (None, "train"):
        return tag
    if _LEARNING_RATE.fullmatch(lower):
        return "optim/lr"
    if group := re.fullmatch(r"(?:lr/pg|x/lr)(\d+)", lower):
        return f"optim/lr/pg{group[1]}"
    if yolo := _YOLO_METRIC.fullmatch(lower):
        return f"val/{_metric(yolo[1])}"
    if origin.scope and (keras := re.fullmatch(r"evaluation_(.+)_vs_iterations", lower)):
        return f"{origin.scope}/{_metric(keras[1])}_vs_iterations"

    bare = tag.removeprefix("epoch_")
    scope, rest = _split_scope(bare)
    if scope == "train" and "/" not in bare:
        rest = rest.removesuffix("_step")  # Lightning's on_step=True; its `_epoch` twin keeps the suffix
    if squash(rest) in _UNSCOPED and scope in (None, "train"):
        return _UNSCOPED[squash(rest)]
    if origin.scope and scope not in (None, origin.scope) and origin.scope != "train":
        scope, rest = origin.scope, bare  # `train_loss` measured by the evaluation job
    scope = scope or origin.scope
    # Keras leaves the scope off training metrics, and everyone means training by a plain "loss".
    if scope is None and (_metric(rest) == "loss" or _metric(rest) in only_validated):
        scope = "train"
    if scope is None:
        return "train/batch_loss" if lower == "batch_loss" else tag
    if tag == f"{scope}/{rest}" and squash(rest) not in _METRICS:
        return tag
    return f"{scope}/{_metric(rest)}"


def _split_scope(tag: str) -> tuple[str | None, str]:
    for pattern in _SCOPE_PATTERNS:
        if len(tag) <= MAX_NAME_LENGTH and (match := pattern.fullmatch(tag)):
            return scope_of(match["scope"]), match["rest"]
    return None, tag


def _metric(name: str) -> str:
    return _METRICS.get(squash(name), name.lower())
