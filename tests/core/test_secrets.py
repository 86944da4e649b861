import pytest

from gradwatch.core.secrets import MASK, mask_arguments, mask_secrets, mask_text

SECRET_KEYS = """api_key apiKey OPENAI_API_KEY wandb.api-key hf_token HF_TOKEN token hub_token
push_to_hub_token use_auth_token password db.password db_pass client_secret aws_secret_access_key secret_key
private_key credentials secrets.github headers.Authorization slack_webhook_url wandb_key PGPASSWORD"""
PLAIN_KEYS = """max_tokens tokenizer pad_token_id pad_token eos_token tokens_per_step token_dropout num_tokens
use_cls_token key label_key sort_key key_dim num_key_value_heads keys monkey forward_pass author secret_name
api_key_file average_tokens_across_devices lr n_token d_token"""


@pytest.mark.parametrize("key", SECRET_KEYS.split())
def test_a_value_under_a_secret_looking_key_is_masked(key):
    assert mask_secrets({key: "s3cr3t"}) == {key: MASK}
    assert mask_secrets({key: 123456}) == {key: MASK}


@pytest.mark.parametrize("key", PLAIN_KEYS.split())
def test_everyday_settings_are_kept(key):
    assert mask_secrets({key: "value"}) == {key: "value"}


@pytest.mark.parametrize("value", [None, True, False, ""])
def test_a_switch_or_an_unset_secret_stays_comparable(value):
    assert mask_secrets({"use_auth_token": value})["use_auth_token"] is value


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgresql://me:s3cr3t@db:5432/runs", "postgresql://me:***@db:5432/runs"),
        ("redis://:p@ss/w0rd@cache", "redis://:***@cache"),
        ("mysql://me:12345@db", "mysql://me:***@db"),
        ("https://" + "t" * 24 + "@example.org/repo.git", "https://***@example.org/repo.git"),
        ("https://example.org/a?token=s3cr3t&page=2", "https://example.org/a?token=***&page=2"),
        ("host=db password=s3cr3t user=me", "host=db password=*** user=me"),
        ("url=https://example.org/a?sig=s3cr3t", "url=https://example.org/a?sig=***"),
        ("host=db password='two words'", "host=db password=***"),
        ('{"api_key": "s3cr3t", "eos_token": "</s>"}', '{"api_key": ***, "eos_token": "</s>"}'),
        ("Bearer hf_" + "x" * 34, "Bearer ***"),
        ("https://example.org:8080/@me/data", "https://example.org:8080/@me/data"),
        ("ssh://git@example.org/repo", "ssh://git@example.org/repo"),
        ("max_tokens=5 pad_token=<pad>", "max_tokens=5 pad_token=<pad>"),
    ],
)
def test_secrets_inside_text_are_masked(text, masked):
    assert mask_secrets({"source": text}) == {"source": masked}


def test_lists_are_searched_and_the_original_is_untouched():
    config = {
        "loggers": [{"name": "hub", "api_key": "s3cr3t"}],
        "argv": ["--token", "s3cr3t"],
        "sizes": (1, 2),
    }
    assert mask_secrets(config) == {
        "loggers": [{"name": "hub", "api_key": MASK}],
        "argv": ["--token", MASK],
        "sizes": (1, 2),
    }
    assert config["loggers"][0]["api_key"] == "s3cr3t"


def test_secret_flags_are_masked_in_each_spelling():
    given = [
        "--hf-token",
        "a",
        "--api_key=b c",
        "+db.password=d",
        "--use_auth_token",
        "--max-tokens",
        "9",
        "token",
        "x",
    ]
    masked = ["--hf-token", MASK, f"--api_key={MASK}", f"+db.password={MASK}", *given[4:]]
    assert mask_arguments(given) == masked


@pytest.mark.parametrize("key", ["max_new_token", "generation.maxInputToken", "target_token"])
def test_a_count_or_a_word_under_a_name_that_ends_in_token_is_kept(key):
    for value in (256, 0.5, "<|end|>", "[SEP]", [3, 4]):
        assert mask_secrets({key: value}) == {key: value}
    assert mask_secrets({key: "s3cr3t"}) == {key: MASK}
    arguments = [f"--{key}", "256", f"{key}=7", f"run({key}=9)"]
    assert mask_arguments(arguments) == arguments


@pytest.mark.parametrize(
    "text",
    [
        "password: s3cr3t-value",
        "api_key = 's3cr3t'",
        "{b'token': b's3cr3t'}",
        "Command 'login --token s3cr3t' returned 1",
        "X-Api-Key: s3cr3t-value",
        "POST https://hooks.slack.com/services/T1/B2/s3cr3t",
        "-----BEGIN RSA PRIVATE KEY-----\ns3cr3t\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_masked_as_programs_print_them(text):
    assert "s3cr3t" not in mask_text(text) and mask_text(mask_text(text)) == mask_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "The secret: she had never left.",
        "Unexpected token: ')'",
        "token = tokens[0]",
        "KeyError: 'api_key'",
        "usage: --use_auth_token --epochs 3",
        "the Bearer of bad news",
        "http://a:8080,http://b:8080,mailto:me@example.org",
    ],
)
def test_ordinary_text_is_kept(text):
    assert mask_text(text) == text
