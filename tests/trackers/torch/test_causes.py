"""Real mistakes get their one cause and their line. Sound uses of the same things get no alarm."""

# ruff: noqa: E501 - a case is easiest to read on one line

import itertools
import re
from pathlib import Path

import pytest
import torch
from support.cuda import Card
from support.mistakes import CLASSIFIER as C
from support.mistakes import LANGUAGE_MODEL as L
from support.mistakes import REGRESSOR as R
from support.mistakes import alarms_of, edited, run_script

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore:`torch.jit"),
    pytest.mark.usefixtures("uncompiled"),
]

HEAD, CRITERION, STEP = "return self.head(x)", "nn.CrossEntropyLoss()", "optimizer.step()"
LOSS = "criterion(outputs, y)"
IN_LOOP, IN_FORWARD, IN_INIT = "\n" + " " * 12, "\n" + " " * 8, "\n" + " " * 8
LAST, ERROR = "nn.Linear(32, 1),", "((predicted - targets[chosen]) ** 2).mean()"
BINARY = ("nn.Linear(32, 4)", "nn.Linear(32, 1)", "(outputs, y)", "(outputs, (y[:, None] > 1).float())")
BINARY += ('"multiclass"', '"binary"', "held_x), held_y", "held_x), held_y[:, None] > 1")
LSTM = ("nn.Linear(12, 32)", "nn.LSTM(3, 32, batch_first=True)")
LSTM += ("F.relu(self.first(x))", "self.first(x.view(-1, 4, 3))[0][:, -1]")
SCHEDULE = "schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.2)\ncriterion ="
PADDED = (
    "        logits =",
    "        text = (text % 19 + 1) * (torch.arange(13) < torch.arange(3, 9)[:, None])\n        logits =",
)
INITIALIZE = "for layer in net[::2]:\n    nn.init.{}\nopt ="

# For each mistake: its kind, a part of the line to change, and the script.
MISTAKES = {
    "softmax before cross-entropy": ("double_activation", "F.softmax", edited(C, HEAD, "return F.softmax(self.head(x), 1)")),
    "sigmoid before a loss of logits": ("double_activation", "sigmoid", edited(C, *BINARY, HEAD, HEAD + ".sigmoid()", CRITERION, "nn.BCEWithLogitsLoss()")),
    "logits into NLLLoss": ("missing_activation", "criterion(", edited(C, CRITERION, "nn.NLLLoss()")),
    "probabilities into KLDivLoss": ("missing_activation", "softmax", edited(C, "criterion(outputs, y)", "F.kl_div(outputs.softmax(1), F.one_hot(y, 4).float())")),
    "log-softmax over the batch": ("softmax_axis", "log_softmax", edited(C, HEAD, HEAD + ".log_softmax(0)", CRITERION, "nn.NLLLoss()")),
    "a gate over the batch": ("softmax_axis", "softmax(0)", edited(C, "self.drop(x)", "x[:, :1] + x * x[:, :8].softmax(0).repeat(1, 4)", "        self.drop = nn.Dropout(0.1)\n", "")),
    "softmax of one unit": ("softmax_axis", "nn.Softmax", edited(R, LAST, LAST + "\n    nn.Softmax(dim=1),")),
    "sigmoid for signed targets": ("output_range", "nn.Sigmoid", edited(R, LAST, LAST + "\n    nn.Sigmoid(),")),
    "ReLU on the logits": ("output_range", "relu(self.head", edited(C, HEAD, "return F.relu(self.head(x))")),
    "dropout on the outputs": ("output_range", "nn.Dropout", edited(R, LAST, LAST + "\n    nn.Dropout(0.5),")),
    "a column minus a row": ("broadcast", "loss =", edited(R, "targets[chosen]", "targets[chosen, 0]")),
    "MSELoss of unlike shapes": ("broadcast", "loss =", edited(R, ERROR, "F.mse_loss(predicted[:, 0], targets[chosen])")),
    "labels of -1 and 1": ("bad_targets", "criterion(", edited(C, *BINARY, "1).float())", "1) * 2.0 - 1)", CRITERION, "nn.BCEWithLogitsLoss()")),
    "a negated loss": ("wrong_loss", "criterion(", edited(C, "= criterion(", "= -criterion(")),
    "several labels under a softmax": ("wrong_loss", "criterion(", edited(C, "(outputs, y)", "(outputs, (x[:, :4] > 0).float())")),
    "the root of 0": ("unsafe_operation", "sqrt", edited(C, "self.drop(x)", "self.drop(x.sqrt() * x.sum(1, True).sign())", "F.relu(layer(x))", "layer(x) * (layer(x) > 0)")),
    "cleared before the step": ("gradients_discarded", "model.zero_grad", edited(C, "optimizer.zero_grad()", "pass", STEP, "model.zero_grad()" + IN_LOOP + STEP)),
    "step before backward": ("gradients_discarded", STEP, edited(C, "loss.backward()" + IN_LOOP + STEP, STEP + IN_LOOP + "loss.backward()")),
    "step once an epoch": ("gradients_discarded", STEP, edited(C, IN_LOOP + STEP, "", "model.eval()", STEP + IN_FORWARD + "model.eval()")),
    "no backward": ("gradients_discarded", "opt.step", edited(R, "    loss.backward()\n", "")),
    "backward once an epoch": ("gradients_discarded", "backward", edited(C, "    loss.backward()" + IN_LOOP + STEP + "\n    ", "loss.backward()" + IN_FORWARD + STEP + "\n")),
    "no step": ("not_updated", "backward", edited(C, STEP, "pass")),
    "the batch taken for classes": ("wrong_loss", "criterion(", edited(C, *BINARY, "(outputs, (y[:, None]", "(outputs[:, 0], (y")),
    "a column stretched over outputs": ("broadcast", "loss =", edited(R, LAST, "nn.Linear(32, 3),", ERROR, "F.mse_loss(predicted, targets[chosen])")),
    "padding in the loss": ("counted_padding", "cross_entropy", edited(L, *PADDED)),
    "a frozen model": ("frozen_layers", "requires_grad", edited(C, "criterion =", "model.requires_grad_(False)\ncriterion =", "loss.backward()", "loss.requires_grad = True; loss.backward()")),
    "never cleared": ("gradients_not_cleared", "backward", edited(C, "optimizer.zero_grad()", "pass")),
    "never cleared by hand": ("gradients_not_cleared", "backward", edited(R, "opt = ", "# ", "opt.zero_grad()", "pass", "opt.step()", "[p.data.sub_(0.01 * p.grad) for p in net.parameters()]")),
    "clipped after the step": ("clipping", "clip_grad", edited(C, STEP, STEP + IN_LOOP + "clip_grad_norm_(model.parameters(), 1)")),
    "clipped before backward": ("clipping", "clip_grad", edited(C, "loss.backward()", "clip_grad_norm_(model.parameters(), 1)" + IN_LOOP + "loss.backward()")),
    "clipped to nothing": ("clipping", "clip_grad", edited(R, "opt.step()", "clip_grad_norm_(net.parameters(), 1e-6)\n    opt.step()")),
    "an epoch's schedule each batch": ("schedule", "schedule.step", edited(C, "criterion =", SCHEDULE, STEP, STEP + IN_LOOP + "schedule.step()")),
    "left in eval mode": ("training_in_eval_mode", "model.eval", edited(C, "model.train()", "pass")),
    "dropout that ignores the mode": ("validation_in_train_mode", "F.dropout", edited(C, "self.drop(x)", "F.dropout(x, 0.1)")),
    "no eval": ("validation_in_train_mode", "run.validation", edited(C, "model.eval()", "pass")),
    "an optimizer for each step": ("optimizer_reset", "SGD", edited(R, "opt = ", "make = lambda: ", "opt.zero_grad()", "opt = make()\n    opt.zero_grad()")),
    "layers in a list": ("unregistered_parameters", "self.middle =", edited(C, "nn.ModuleList(", "list(")),
    "a parameter that is scaled": ("unregistered_parameters", "self.shift =", edited(C, "self.drop =", "self.shift = nn.Parameter(torch.ones(32)) + 1" + IN_INIT + "self.drop =", "self.drop(x)", "self.drop(x + self.shift)")),
    "a detached feature": ("no_gradient", "detach", edited(C, "x = self.drop(x)", "kept = x.detach().mean()" + IN_FORWARD + "x = self.drop(x.detach())")),
    "a cut beside a high rate": ("no_gradient", "detach", edited(C, "self.drop(x)", "self.drop(x.detach())", "0.003", "0.06")),
    "a high rate with the usual decay": ("learning_rate_too_high", "AdamW", edited(C, "Adam(", "AdamW(", "0.003", "0.25")),
    "a loss wrapped anew": ("no_gradient", "torch.tensor", edited(C, "loss.backward()", "loss = torch.tensor(loss.item(), requires_grad=True)" + IN_LOOP + "loss.backward()")),
    "a head after the optimizer": ("not_updated", "Adam", edited(C, "criterion =", "model.head = nn.Linear(32, 4)\ncriterion =")),
    "a layer made in forward": ("weights_reset", "nn.Linear(32, 32)(x)", edited(C, "self.drop(x)", "self.drop(nn.Linear(32, 32)(x))")),
    "no activation": ("no_nonlinearity", "nn.Linear(6", edited(R, "    nn.ReLU(),\n", "", "0.03", "0.01")),
    "weights of zero": ("initial_weights", "zeros_", edited(R, "opt =", INITIALIZE.format("zeros_(layer.weight)"))),
    "weights of size 5": ("initial_weights", "normal_", edited(R, "opt =", INITIALIZE.format("normal_(layer.weight, std=5)"))),
    "a keep rate as dropout": ("regularization", "nn.Dropout", edited(C, "Dropout(0.1)", "Dropout(0.9)")),
    "a decay of 1": ("regularization", "Adam", edited(C, "lr=0.003", "lr=0.003, weight_decay=1")),
    "a momentum of 1": ("optimizer_settings", "SGD", edited(R, "momentum=0.9", "momentum=1")),
    "updates lost in bfloat16": ("optimizer_settings", "Net().bfloat16", edited(C, "Net()", "Net().bfloat16()", "self.first(x)", "self.first(x.bfloat16())", "0.003", "2e-5")),
    "no batch_first": ("wrong_axis", "nn.LSTM", edited(C, *LSTM, ", batch_first=True", "")),
    "the first time step": ("wrong_axis", "[:, 0]", edited(C, *LSTM, "[:, -1]", "[:, 0]")),
    "view for permute": ("wrong_axis", ".view(-1, 8, 4)", edited(C, "self.drop(x)", "self.drop(x.view(-1, 4, 8).tanh().view(-1, 8, 4).softmax(2).flatten(1))")),
    "attention across the batch": ("wrong_axis", "TransformerEncoderLayer", edited(L, "batch_first=True", "batch_first=False", "(tokens), mask", "(tokens)")),
    "no causal mask": ("future_leak", "self.mix(", edited(L, "(tokens), mask", "(tokens)")),
    "tokens not shifted": ("target_leak", "cross_entropy", edited(L, "text[:, 1:]", "text[:, :-1]")),
    "the label among the features": ("target_leak", "DataLoader", edited(C, "held_x, held_y =", "features[:, 5] = labels\nheld_x, held_y =")),
    "raw pixels": ("unscaled_inputs", "model(x)", edited(C, "held_x, held_y =", "features = 255 * features.sigmoid()\nheld_x, held_y =")),
    "one raw column": ("unscaled_inputs", "model(x)", edited(C, "held_x, held_y =", "features[:, 0] *= 300\nheld_x, held_y =")),
    "divided twice": ("unscaled_inputs", "model(x)", edited(C, "held_x, held_y =", "features = features.sigmoid() / 255\nheld_x, held_y =")),
    "prices as targets": ("unscaled_targets", "loss =", edited(R, "net =", "targets = 2e5 + 5e4 * targets\nnet =")),
    "NaN in a column": ("non_finite_data", "model(x)", edited(C, "held_x, held_y =", "features[::50, 3] = torch.nan\nheld_x, held_y =")),
    "NaN in a late batch": ("non_finite_data", "model(x)", edited(C, "held_x, held_y =", "features[630, 3] = torch.nan\nheld_x, held_y =", "shuffle=True", "shuffle=False")),
    "sorted by class": ("sorted_batches", "DataLoader", edited(C, "(800,))", "(800,))\nlabels[:640] = labels[:640].sort().values", "shuffle=True", "shuffle=False")),
    "a new iterator each step": ("repeated_batch", "next(iter(", edited(C, "x, y in loader:", "_ in loader:" + IN_LOOP + "x, y = next(iter(loader))", "shuffle=True", "shuffle=False")),
    "validation not scaled": ("validation_mismatch", "model(held_x", edited(C, "model(held_x)", "model(held_x * 50)")),
    "validation not scaled, with outliers in training": ("validation_mismatch", "model(6 *", edited(C, "model(held_x)", "model(6 * held_x.abs() + 2)", "held_x, held_y =", "features[:640:200, 0] = 30\nheld_x, held_y =")),
    "validation trained on": ("validation_leak", "model(held_x", edited(C, "features[640:], labels[640:]", "features[500:], labels[500:]")),
    "labels shuffled apart": ("unrelated_labels", "randperm", edited(C, "held_x, held_y =", "labels = labels[torch.randperm(800)]\nheld_x, held_y =")),
    "a rate of 1e-6": ("learning_rate_too_low", "Adam", edited(C, "0.003", "1e-6")),
    "a rate of 0.5": ("learning_rate_too_high", "Adam", edited(C, "0.003", "0.5")),
    "SGD that blows up": ("diverged", "SGD", edited(R, "0.03", "3.0")),
}  # fmt: skip

SOUND = {
    "classifier": C,
    "regressor": R,
    "language model": L,
    "recurrent classifier": edited(C, *LSTM),
    "time first": edited(C, *LSTM, ", batch_first=True", "", "3))[0][:, -1]", "3).transpose(0, 1))[0][-1]"),
    "log-softmax with NLLLoss": edited(C, HEAD, HEAD + ".log_softmax(1)", CRITERION, "nn.NLLLoss()"),
    "log-softmax twice": edited(C, HEAD, HEAD + ".log_softmax(-1)"),
    "label smoothing": edited(C, CRITERION, "nn.CrossEntropyLoss(label_smoothing=0.1)"),
    "soft targets": edited(C, "(outputs, y)", "(outputs, 0.9 * F.one_hot(y, 4) + 0.025)"),
    "a teacher's softmax": edited(C, "criterion(outputs, y)", "F.kl_div(outputs.log_softmax(1), (5.0 * F.one_hot(y, 4)).softmax(1), reduction='batchmean')"),
    "sigmoid with BCELoss": edited(C, *BINARY, HEAD, HEAD + ".sigmoid()", CRITERION, "nn.BCELoss()"),
    "a logarithm that never meets 0": edited(C, "criterion(outputs, y)", "-outputs.softmax(1).log()[range(32), y].mean()"),
    "squared error for one-hot labels": edited(C, "criterion(outputs, y)", "F.mse_loss(outputs, F.one_hot(y, 4).float())"),
    "a softmax in attention": edited(C, "self.drop(x)", "self.drop(x * 32 * x.softmax(1))"),
    "a bounded target": edited(R, LAST, LAST + "\n    nn.Tanh(),", "net =", "targets = targets.tanh()\nnet ="),
    "a pairwise loss": edited(R, ERROR, "((predicted - predicted.T - targets[chosen] + targets[chosen].T) ** 2).mean() / 2"),
    "an adversarial term": edited(C, "criterion(outputs, y)", "criterion(outputs, y) - 0.01 * criterion(outputs, y.flip(0))"),
    "accumulation": edited(R, "opt.zero_grad()", "pass", "opt.step()", "step % 2 and (opt.step(), opt.zero_grad())", "0.03", "0.015"),
    "a pass for an attack": edited(C, "optimizer.zero_grad()", "x.requires_grad_()" + IN_LOOP + "criterion(model(x), y).backward()" + IN_LOOP + "x = (x + 0.01 * x.grad.sign()).detach()" + IN_LOOP + "optimizer.zero_grad()"),
    "padding that is ignored": edited(L, *PADDED, "reshape(-1))", "reshape(-1), ignore_index=0)"),
    "a last batch of one": edited(C, "features[:640], labels[:640]", "features[:609], labels[:609]", "0.6 *", "1.2 *"),
    "an accuracy of one's own": edited(C, '": loss}', '": loss, "train/acc": (outputs.argmax(1) == y).float().mean()}'),
    "clipping": edited(C, STEP, "clip_grad_norm_(model.parameters(), 1)" + IN_LOOP + STEP),
    "a schedule by epochs": edited(C, "criterion =", SCHEDULE, "model.eval()", "schedule.step()" + IN_FORWARD + "model.eval()"),
    "updates by hand": edited(R, "opt = ", "# ", "opt.zero_grad()", "net.zero_grad()", "opt.step()", "[p.data.sub_(0.1 * p.grad) for p in net.parameters()]"),
    "dropout kept on for uncertainty": edited(C, "model.eval()", "model.eval().drop.train()"),
    "dropout that follows the mode": edited(C, "self.drop(x)", "F.dropout(x, 0.1, self.training)"),
    "a fixed backbone in eval mode": edited(C, "model.train()", "model.eval()", "optimizer =", "model.first.requires_grad_(False)\noptimizer ="),
    "a list that the optimizer holds": edited(C, "nn.ModuleList(", "list(", "Adam(model.parameters()", "Adam(nn.ModuleList([model, *model.middle]).parameters()"),
    "a linear autoencoder": edited(R, "nn.Linear(6, 32),\n    nn.ReLU(),\n    " + LAST, "nn.Linear(6, 3), nn.Linear(3, 6),", "targets[chosen]", "inputs[chosen]"),
    "a last layer of zeros": edited(R, "opt =", "nn.init.zeros_(net[2].weight)\nopt ="),
    "raw inputs into batch norm": edited(R, "nn.Linear(6", "nn.BatchNorm1d(6), nn.Linear(6", "inputs[chosen])", "500 * inputs[chosen])"),
    "heads that are transposed": edited(C, "self.drop(x)", "self.drop(x.view(-1, 4, 8).transpose(1, 2).reshape(-1, 32))"),
    "the whole set at each step": edited(R, "torch.randint(512, (32,))", "slice(None)"),
    "a sorted set in one batch": edited(C, "(800,))", "(800,))\nlabels[:640] = labels[:640].sort().values", "batch_size=32, shuffle=True", "batch_size=640", "range(4)", "range(30)"),
    "an autoencoder of sequences": edited(L, "text[:, 1:]", "text[:, :-1]", "(tokens), mask", "(tokens)"),
    "a checkpointed model": edited(C, "model(x)", "torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)"),
    "a reentrant checkpoint": edited(C, "layer(x)", "torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=True)"),
    "the right candidate first": edited(C, LOSS, "criterion(torch.cat([outputs.gather(1, y[:, None]), outputs.logsumexp(1, True) - 1], 1), 0 * y)"),
    "a contrastive loss by hand": edited(C, LOSS, "-((outputs @ outputs.T).log_softmax(1) * (y[:, None] == y).float()).sum() / 256", "range(4)", "range(1)"),
    "a mask for each pair": edited(R, ERROR, "((predicted[:, 0].exp() * (targets[chosen] >= targets[chosen].T).float()).sum(1).log() - predicted[:, 0]).mean()", "range(100)", "range(20)"),
    "heads that share a target": edited(R, LAST, "nn.Linear(32, 3),", ERROR, "F.mse_loss(predicted, targets[chosen].expand_as(predicted))"),
    "a residual that is driven to 0": edited(R, ERROR, "F.mse_loss(predicted - targets[chosen], torch.zeros(32, 1))"),
    "a point on a boundary": edited(R, "predicted =", "edge = net(torch.zeros(4, 6))\n    predicted =", ERROR, ERROR + " + (edge - 0).square().mean()"),
    "a cell that is stepped by hand": edited(C, HEAD, HEAD + ", x[:, :12]", "outputs = model(x)", "state = 0" + IN_LOOP + "for _ in range(5): outputs, state = model(x + state)", "model(held_x)", "model(held_x)[0]", "range(4)", "range(1)"),
    "a graph whose nodes are split": edited(C, "x, y in loader", "x, y in [(features[::4], labels[:640:4])] * 8", "= model(x)", "= model(x)[:160]", "model(held_x), held_y", "model(features[::4])[160:], held_y[::4]"),
    "a series that drifts": edited(C, "held_x, held_y =", "features = features / 30 + torch.linspace(-1, 1, 800)[:, None]\nheld_x, held_y =", "32, shuffle=True", "8", "range(4)", "range(1)", 'run.log({"train/loss": loss})', "pass"),
    "clipping that only measures": edited(C, STEP, STEP + IN_LOOP + "clip_grad_norm_(model.parameters(), float('inf'))"),
    "a high momentum at a low rate": edited(R, "lr=0.03, momentum=0.9", "lr=1e-5, momentum=0.999", "range(100)", "range(20)"),
    "an input that is optimised": edited(R, "SGD(net.parameters()", "SGD([shift := nn.Parameter(torch.zeros(6))]", "run.watch(net)", "run.watch(net.requires_grad_(False), opt)", "net(inputs[chosen])", "net(inputs[chosen] + shift)", "range(100)", "range(20)"),
    "an optimizer for each loading": edited(R, "opt = ", "make = lambda: ", "predicted =", "if step % 10 == 0: net.load_state_dict(net.state_dict()); opt = make()\n    predicted ="),
    "few active units for one example": edited(R, "(512, (32,))", "(512, (1,))", "opt =", "nn.init.constant_(net[0].bias, -0.5)\nopt =", "0.03", "0.001", "range(100)", "range(160)", 'run.log({"loss": loss.item()})', "pass"),
    "a large model at a fine-tune's rate": edited(C, "self.drop =", "self.table = nn.Embedding(160_000, 32).requires_grad_(False)" + IN_INIT + "self.drop =", "0.003", "2e-5", "range(4)", "range(2)"),
    "NLLLoss that picks a probability": edited(C, LOSS, "-(-F.nll_loss(outputs.softmax(1), y, reduction='none')).log().mean()", "range(4)", "range(1)"),
    "a pass over the training set": edited(C, '"multiclass"', '"multiclass", scope="train_eval"', "held_x), held_y", "features[:640]), labels[:640]", "range(4)", "range(1)"),
    "a scripted model": edited(R, "opt =", "net = torch.jit.script(net)\nopt ="),
    "a model that is traced meanwhile": edited(R, "opt.step()", "opt.step()\n    step < 2 and torch.jit.trace(net, inputs)"),
    "positions before tokens": edited(L, "self.mix =", "self.place = nn.Embedding(12, 16)" + IN_INIT + "self.mix =", "self.embed(tokens)", "self.place(torch.arange(12).expand_as(tokens)) + self.embed(tokens)"),
    "padding that is masked by hand": edited(L, *PADDED, "reshape(-1))", "reshape(-1), reduction='none')[text[:, 1:].flatten() > 0].mean()"),
    "a shift inside the model": edited(L, "text[:, 1:]", "text[:, :-1]", "self.embed(tokens)", "F.pad(self.embed(tokens), (0, 0, 1, 0))[:, :-1]"),
    "a prompt that is read both ways": edited(L, "hidden =", "mask[:, :7] = 0" + IN_FORWARD + "hidden =", "text[:, 1:]", "text[:, 1:].masked_fill(torch.arange(12) < 6, -100)"),
}  # fmt: skip


@pytest.mark.parametrize(("kind", "text", "script"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_finding_with_its_cause_and_line(db_path, tmp_path, caplog, kind, text, script):
    _, view = run_script(tmp_path, script)
    assert " failed (" not in caplog.text
    caplog.clear()
    alarms = alarms_of(view)
    assert [finding.kind for finding in alarms] == [kind]
    (finding,) = alarms
    path, _, number = finding.location.rpartition(":")
    assert Path(path) == tmp_path / "train.py"
    assert finding.line == script.splitlines()[int(number) - 1].strip()
    assert text in finding.line


@pytest.mark.parametrize("script", SOUND.values(), ids=SOUND)
def test_a_sound_program_gets_no_alarm(db_path, tmp_path, caplog, script):
    _, view = run_script(tmp_path, script)
    assert alarms_of(view) == []
    assert caplog.text == ""


@pytest.mark.parametrize(
    "name",
    ["cleared before the step", "layers in a list", "no causal mask", "prices as targets", "NaN in a column"],
)
def test_on_a_device_that_lags_the_cause_is_found_with_no_wait(tmp_path, monkeypatch, caplog, name):
    kind, text, script = MISTAKES[name]
    card, passes, backward = Card(monkeypatch), itertools.count(), torch.autograd.graph._engine_run_backward

    def lagging(*args, **kwargs):
        if (number := next(passes)) % 5 == 0:
            card.catch_up()
        card.stalled = number < 20
        return backward(*args, **kwargs)

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", lagging)
    with card:
        _, view = run_script(tmp_path, script)
    (finding,) = alarms_of(view)
    assert finding.kind == kind and text in finding.line and " failed (" not in caplog.text
    assert [wait for wait in card.waits if "/trackers/torch/" in wait] == []


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
# What the one left out comes to depends on the masks of its dropout, which a card draws differently.
@pytest.mark.parametrize("name", sorted(MISTAKES.keys() - {"a high rate with the usual decay"}))
def test_on_a_real_gpu_a_mistake_gets_the_same_finding(tmp_path, caplog, name):
    kind, _, script = MISTAKES[name]
    made = (
        r"torch\.(rand(|n|int|perm)|arange|ones|zeros|eye|full|linspace)|nn\.(Sequential|Linear|\w+\.gen\w+)"
    )
    script = re.sub(rf"\b({made}|Net|Model)\((?!nn.Module)", r"on_card(\1)(", script)
    _, view = run_script(tmp_path, f"on_card = lambda make: lambda *a, **k: make(*a, **k).cuda(){script}")
    assert [finding.kind for finding in alarms_of(view)] == [kind] and " failed (" not in caplog.text


@pytest.mark.parametrize("installed", [True, False])
def test_a_package_that_pip_put_in_a_folder_of_its_own_is_not_blamed(tmp_path, monkeypatch, installed):
    (folder := tmp_path / "packages").mkdir()
    (folder / ("heads-1.0.dist-info" if installed else "notes")).mkdir()
    (folder / f"heads{installed}.py").write_text("def classify(x):\n    return x.softmax(1)\n")
    monkeypatch.syspath_prepend(folder)
    script = f"from heads{installed} import classify" + edited(C, HEAD, "return classify(self.head(x))")
    (finding,) = alarms_of(run_script(tmp_path, script)[1])
    assert finding.line == ("return classify(self.head(x))" if installed else "return x.softmax(1)")


def test_an_accuracy_that_the_loss_rules_out_is_named(db_path, tmp_path):
    crossed = '": loss, "train/acc": (outputs.argmax(1, True) == y).float().mean()}'
    _, view = run_script(tmp_path, edited(C, '": loss}', crossed))
    assert [(f.kind, f.subject) for f in alarms_of(view)] == [("wrong_metric", "train/acc")]
