"""`TransformersCallback` under the real `Trainer`."""

import os

import pytest
import torch
from support.torch_runs import gradient_norm, same_weights, steps, stored, values
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import gradwatch

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"


class Clipped(TrainerCallback):
    def __init__(self):
        self.norms = []

    def on_pre_optimizer_step(self, *_, model, **__):
        self.norms.append(gradient_norm(model))


@pytest.fixture(autouse=True)
def no_swallowed_failure(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if "Training goes on" in record.getMessage()]


def tiny_bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return BertForSequenceClassification(BertConfig(vocab_size=30, **sizes))


def examples(count):
    tokens = torch.randint(1, 30, (count, 6), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": int(row[0] % 2)} for row in tokens]


def trainer_for(run, model, folder, data, **options):
    defaults = {
        "per_device_train_batch_size": 4,
        "logging_steps": 1,
        "save_strategy": "no",
        "max_grad_norm": 0.01,
    }
    arguments = TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **defaults | options)
    callbacks = [Clipped(), gradwatch.TransformersCallback(run)] if run else []
    return Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks)


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def test_fine_tuning_a_pretrained_model(tmp_path):
    try:
        tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
        model = AutoModelForSequenceClassification.from_pretrained(PRETRAINED)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{PRETRAINED} cannot be downloaded: {error}")
    texts = ["a fine film", "a dull film", "I loved it", "I hated it"]
    data = [
        {**tokenizer(text, padding="max_length", max_length=8), "labels": index % 2}
        for index, text in enumerate(texts)
    ]
    run = gradwatch.start()
    trainer = trainer_for(run, model, tmp_path, data, max_steps=3, eval_strategy="steps", eval_steps=3)
    trainer.train()
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == [1, 2, 3]
    assert values(view, "train/loss") == logged(trainer, "loss")
    assert values(view, "val/loss") == logged(trainer, "eval_loss")
    assert values(view, "grad_norm/unclipped") == logged(trainer, "grad_norm")
    assert values(view, "grad_norm/total") == pytest.approx(trainer.pop_callback(Clipped).norms, rel=1e-5)
    assert values(view, "optim/lr") == logged(trainer, "learning_rate")
    assert steps(view, "grad_norm/bert/encoder/layer/5/output/dense/weight") == [1]


def test_rare_logs_and_accumulation_still_give_every_steps_norm_and_samples(tmp_path):
    options = {"gradient_accumulation_steps": 2, "num_train_epochs": 2}
    plain = trainer_for(None, tiny_bert(), tmp_path, examples(19), **options)
    plain.train()
    run = gradwatch.start()
    tracked = trainer_for(run, tiny_bert(), tmp_path, examples(19), logging_steps=3, **options)
    tracked.train()
    tracked.predict(examples(4))
    view = stored(run)
    assert same_weights(plain.model, tracked.model)
    assert steps(view, "train/loss") == [3, 6]
    assert view.meta()["train/loss"]["running_mean"] is True
    assert values(view, "grad_norm/unclipped") == logged(plain, "grad_norm")
    assert view.facts()["gradients"]["accumulation"] == 2
    assert values(view, "time/samples_seen")[-1] == 38
    assert {"time/step", "time/data_wait", "test/loss", "summary/train_loss"} <= set(view.names())


def test_restoring_a_checkpoint_rewinds_the_run(tmp_path):
    options = {"max_steps": 6, "save_strategy": "steps", "save_steps": 3}
    run = gradwatch.start(name="job")
    first = trainer_for(run, tiny_bert(), tmp_path, examples(16), **options)
    first.train()
    run.finish()
    run = gradwatch.start(name="job", resume=True)
    trainer_for(run, tiny_bert(), tmp_path, examples(16), **options).train(str(tmp_path / "checkpoint-3"))
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == [1, 2, 3, 4, 5, 6]
    assert values(view, "train/loss") == pytest.approx(logged(first, "loss"))
    assert len(view.series("grad_norm/total", superseded=True).steps) == 9
