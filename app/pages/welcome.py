"""What every page shows until there is a run."""

from ...core.wording import plural
from .common.elements import html
from .common.markup import heading, link, tag

PYTORCH = """\
import gradwatch

with gradwatch.start("my-project", config={"lr": 0.01}) as run:
    run.watch(model, optimizer)
    for x, y in train_loader:
        loss = criterion(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"train/loss": loss})"""

KERAS = """\
import gradwatch

with gradwatch.start("my-project", config={"lr": 0.01}) as run:
    model.fit(
        train,
        validation_data=valid,
        callbacks=[gradwatch.KerasCallback(run)],
    )"""


def welcome(deleted: int) -> None:
    examples = (("PyTorch", PYTORCH), ("Keras", KERAS))
    html(
        tag(
            "div.welcome",
            tag("div.title", tag("h1", "No runs yet")),
            tag("p", link("runs", f"{plural(deleted, 'deleted run')} can be restored.")) if deleted else None,
            tag("p.muted", "Add these lines to a training. Its charts appear here as soon as it starts."),
            tag("div", (tag("section", heading(name), tag("pre.code", code)) for name, code in examples)),
            tag(
                "p.muted",
                ["Have TensorBoard logs? Run ", tag("code", "gradwatch import DIR"), ". "],
                ["To look around first, run ", tag("code", "gradwatch demo"), ". "],
                [
                    "A training started in another folder has its own database: pass it with ",
                    tag("code", "--db"),
                    ".",
                ],
            ),
        )
    )
