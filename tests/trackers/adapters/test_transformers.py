"""`TransformersCallback` under the real `Trainer`."""

import math
import os

import pytest
import torch
from support.cuda import Card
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
from gradwatch.trackers.adapters import transformers_internals as internals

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
    assert values(view, "grad_norm/unclipped") == pytest.approx(logged(trainer, "grad_norm"), rel=1e-4)
    assert values(view, "grad_norm/total") == pytest.approx(trainer.pop_callback(Clipped).norms, rel=1e-5)
    assert values(view, "optim/lr") == logged(trainer, "learning_rate")
    assert steps(view, "grad_norm/bert/encoder/layer/5/output/dense/weight") == [1]


def test_losses_that_are_on_a_card_are_stored(tmp_path, monkeypatch):
    run = gradwatch.start()
    trainer = trainer_for(run, tiny_bert(), tmp_path, examples(8), max_steps=2)
    with Card(monkeypatch):
        trainer.train()
    assert values(stored(run), "train/loss") == logged(trainer, "loss") != []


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
    assert steps(view, "train/loss") == [1, 2, 3, 4, 5, 6]
    assert values(view, "train/loss") == pytest.approx(logged(plain, "loss"))
    assert "running_mean" not in view.meta("train/loss")
    assert values(view, "grad_norm/unclipped") == pytest.approx(logged(plain, "grad_norm"))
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


class Line(torch.nn.Linear):
    """Its loss is NaN from a given call on."""

    def __init__(self, nan_from=math.inf):
        super().__init__(2, 1)
        self.nan_from, self.losses = nan_from, []

    def forward(self, x, labels):
        loss = (super().forward(x)[:, 0] - labels).square().mean()
        if self.training:
            loss = loss * (math.nan if len(self.losses) + 1 >= self.nan_from else 1)
            self.losses.append(loss.item())
        return {"loss": loss}


def rows(label):
    return [{"x": torch.ones(2), "labels": label}] * 8


def test_a_nan_that_the_trainer_filters_out_shows_at_its_step(tmp_path):
    run, model = gradwatch.start(), Line(nan_from=5)
    trainer = trainer_for(run, model, tmp_path, rows(1.0), max_steps=12, logging_steps=4)
    trainer.train()
    assert logged(trainer, "loss")[-1] == 0
    assert values(stored(run), "loss") == pytest.approx(model.losses, nan_ok=True)


def test_a_trainer_that_hides_its_loop_gives_its_logs_and_no_false_zero(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(internals, "_loop_variable", lambda name: None)
    run, model = gradwatch.start(), Line(nan_from=5)
    trainer_for(run, model, tmp_path, rows(1.0), max_steps=8, logging_steps=4).train()
    view = stored(run)
    assert values(view, "train/loss") == pytest.approx([sum(model.losses[:4]) / 4, math.nan], nan_ok=True)
    assert view.meta("train/loss")["running_mean"]
    assert "does not show each step's loss" in caplog.text
    assert "samples are not counted" in caplog.text and "time/samples_seen" not in view.names()


def test_the_trainers_loop_variables_are_there_and_mean_what_we_take_them_to(tmp_path):
    sizes, shares = [], []

    class Noting(TrainerCallback):
        def on_step_begin(self, *_, **__):
            sizes.extend(len(batch["labels"]) for batch in internals.step_batches())

        def on_substep_end(self, *_, **__):
            shares.append(internals.step_loss().item())

        on_step_end = on_substep_end

    trainer = trainer_for(
        None, tiny_bert(), tmp_path, examples(8), max_steps=1, gradient_accumulation_steps=2
    )
    trainer.add_callback(Noting())
    trainer.train()
    assert (sizes, len(shares)) == ([4, 4], 2)
    assert [sum(shares)] == pytest.approx(logged(trainer, "loss"), abs=1e-3)


def test_each_prefix_has_its_scope_and_is_found_by_its_own_name(tmp_path):
    run = gradwatch.start()
    trainer = trainer_for(run, Line(), tmp_path, rows(1.0), max_steps=2)
    trainer.train()
    series = {
        "validation": "val/loss",
        "eval_wiki": "val/wiki_loss",
        "predict": "test/loss",
        "train": "train_eval/loss",
        "shifted": "shifted/loss",
    }
    losses = {
        prefix: trainer.evaluate(rows(float(label)), metric_key_prefix=prefix)[f"{prefix}_loss"]
        for label, prefix in enumerate(series)
    }
    view = stored(run)
    for prefix, name in series.items():
        assert (steps(view, name), values(view, name)) == ([2], [losses[prefix]])
        assert values(view, f"{prefix}_loss") == [view.summary()[f"{prefix}_loss"].last] == [losses[prefix]]
    assert sorted(name for name in view.names() if name.startswith("train/")) == ["train/epoch", "train/loss"]
    assert len(values(view, "train/loss")) == 2


def test_evaluating_a_checkpoint_leaves_the_curves_alone(tmp_path):
    options = {"max_steps": 6, "eval_strategy": "steps", "eval_steps": 2, "learning_rate": 0.1}
    best = {"save_strategy": "steps", "save_steps": 2, "load_best_model_at_end": True}
    run = gradwatch.start(name="job")
    trainer = trainer_for(run, Line(), tmp_path, rows(9.0), **options, **best)
    trainer.eval_dataset = rows(-9.0)  # so that each step makes it worse
    trainer.train()
    curve = logged(trainer, "eval_loss")
    later = [trainer.evaluate()["eval_loss"]]
    run.finish()
    for _ in range(2):
        with gradwatch.start(name="job", resume=True) as run:
            later.append(trainer_for(run, Line(), tmp_path, rows(0.0)).evaluate()["eval_loss"])
    view = stored(run)
    assert (steps(view, "val/loss"), values(view, "eval_loss")) == ([2, 4, 6], curve)
    assert steps(view, "train/loss") == [1, 2, 3, 4, 5, 6]
    assert values(view, "checkpoint/val/loss") == later
    assert (steps(view, "checkpoint/val/loss")[0], later[0]) == (2, curve[0])


def test_a_second_trainer_goes_on_after_the_first_and_resumes_there(tmp_path):
    options = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    run, model = gradwatch.start(name="job"), Line()
    trainer_for(run, model, tmp_path / "first", rows(1.0), max_steps=3).train()
    trainer_for(run, model, tmp_path, rows(5.0), **options).train()
    assert values(stored(run), "train/loss") == model.losses
    run = gradwatch.start(name="job", resume=True)
    trainer_for(run, Line(), tmp_path, rows(5.0), **options).train(str(tmp_path / "checkpoint-2"))
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == list(range(1, 8))
    assert values(view, "train/loss") == pytest.approx(model.losses)


def test_arguments_and_model_join_the_config_without_replacing_the_users(tmp_path):
    run = gradwatch.start(config={"model": "mine", "seed": "mine"})
    trainer_for(run, tiny_bert(), tmp_path, examples(4), max_steps=1, hub_token="made-up").train()
    config = stored(run).config
    assert (config["model"], config["seed"]) == ("mine", "mine")
    assert (config["max_grad_norm"], config["model.hidden_size"]) == (0.01, 16)
    assert "made-up" not in str(config)


def test_a_nan_names_the_examples_of_its_steps_batches(tmp_path):
    data, model = examples(40), tiny_bert()
    data[13]["input_ids"][0] = 0
    model.bert.embeddings.word_embeddings.weight.data[0] = math.nan
    with gradwatch.start() as run:
        trainer_for(run, model, tmp_path, data, gradient_accumulation_steps=2, num_train_epochs=1).train()
    named = stored(run).findings()[0].examples
    assert (len(named), 13 in named) == (8, True)
