"""Keep credentials out of stored configs and commands."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# The last word of a name says what its value is: `secret_name` and `api_key_file` hold no secret.
_SECRET_ENDINGS = (
    "password", "passwords", "passwd", "passphrase", "secret", "secrets", "credential", "credentials",
    "authorization", "apikey", "apikeys", "accesskey", "secretkey", "privatekey", "apitoken", "authtoken",
    "accesstoken", "hftoken", "cookie", "webhook",
)  # fmt: skip
# "key" and "token" are everyday words in machine learning, so the word before them decides. Most keys
# are names (`label_key`) and most tokens are credentials, hence one list that admits and one that exempts.
_SECRET_KEYS = frozenset({
    "access", "account", "anthropic", "api", "app", "auth", "aws", "azure", "client", "comet", "deploy",
    "encryption", "gemini", "hf", "kaggle", "license", "master", "openai", "private", "secret", "service",
    "signing", "ssh", "storage", "subscription", "wandb",
})  # fmt: skip
_VOCABULARY_TOKENS = frozenset({
    "audio", "blank", "boi", "bos", "class", "cls", "delimiter", "end", "eod", "eoi", "eos", "eot", "first",
    "image", "instance", "last", "mask", "max", "min", "next", "oov", "pad", "padding", "per", "placeholder",
    "initializer", "prefix", "sep", "separator", "sos", "special", "start", "stop", "suffix", "unk",
    "unknown", "video", "n", "num", "d", "dim",
})  # fmt: skip
_SECRET_SECTIONS = frozenset({"secrets", "credentials", "passwords"})

_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?!\d+(?:[/?#\s]|$))[^\s]*(?=@)")
_URL_TOKEN = re.compile(r"(https?://)[^\s/:@]{20,}(?=@)")
# `name=value` in a query or a connection string, and `"name": "value"` in JSON given as text.
_NAME = re.compile(r"""(?<![\w.-])([\w.-]+)(?:=(?!=)|["']\s*:\s*(?=["']))""")
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|[^\s&;]+""")
_SIGNATURES = ("sig", "signature", "x-amz-signature", "x-goog-signature")
_ISSUED_TOKEN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|sk-[\w-]{32,}|AKIA[A-Z0-9]{16})"
)


def mask_secrets(flat_config: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a config, masking values under secret-looking keys and passwords inside any text."""
    return {key: _mask(value, _names_a_secret(str(key))) for key, value in flat_config.items()}


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    """Copy a command line, masking `--token x`, `--token=x`, `db.password=x` and passwords in URLs."""
    masked = []
    follows_secret_flag = False
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        secret = re.fullmatch(r"[\w.+-]+", name) is not None and _names_a_secret(name)
        if follows_secret_flag and not argument.startswith("--"):
            masked.append(MASK)
        elif secret and equals:
            masked.append(f"{name}={MASK}")
        else:
            masked.append(_mask_text(argument))
        follows_secret_flag = secret and not equals and name.startswith("-")
    return masked


def _names_a_secret(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return False
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last == "token":
        return before not in _VOCABULARY_TOKENS
    if last in ("key", "keys"):
        return before in _SECRET_KEYS
    if last in ("pass", "pwd"):
        return before in ("", "db", "database", "smtp", "user", "proxy", "redis", "mysql")
    return (
        last.endswith(_SECRET_ENDINGS)
        or (before, last) == ("webhook", "url")
        or not _SECRET_SECTIONS.isdisjoint(name.lower().split(".")[:-1])
    )


def _mask(value: Any, secret: bool) -> Any:
    # A switch or an empty value gives nothing away, and `use_auth_token=True` is worth comparing.
    if value is None or isinstance(value, bool) or (isinstance(value, str) and not value):
        return value
    if secret:
        return MASK
    if isinstance(value, str):
        return _mask_text(value)
    if isinstance(value, Mapping):
        return mask_secrets(value)
    if isinstance(value, list | tuple):
        texts = all(isinstance(item, str) for item in value)
        items = mask_arguments(value) if texts else [_mask(item, False) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _mask_text(text: str) -> str:
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    text = _URL_TOKEN.sub(rf"\1{MASK}", text)
    text = _ISSUED_TOKEN.sub(MASK, text)
    pieces, done = [], 0
    for name in _NAME.finditer(text):
        secret = name.start() >= done and (_names_a_secret(name[1]) or name[1].lower() in _SIGNATURES)
        if secret and (value := _VALUE.match(text, name.end())):
            pieces += [text[done : value.start()], MASK]
            done = value.end()
    return "".join([*pieces, text[done:]])
