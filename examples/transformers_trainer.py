"""Hugging Face's Trainer, fine-tuning a pretrained encoder of 23 million parameters on made-up reviews."""

import itertools
import tempfile

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

import gradwatch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)


def reviews(bad, good):
    return [
        {**tokenizer(f"The {thing} was {word}."), "labels": int(word in good)}
        for thing, word in itertools.product(["film", "meal", "book", "hotel"], bad + good)
    ]


with gradwatch.start("examples", name="transformers") as run, tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, num_train_epochs=3, eval_strategy="epoch", save_strategy="no", report_to=[]
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=reviews(["dull", "awful", "poor"], ["great", "lovely", "superb"]),
        eval_dataset=reviews(["terrible"], ["wonderful"]),
        processing_class=tokenizer,
        callbacks=[gradwatch.TransformersCallback(run)],
    )
    trainer.train()
