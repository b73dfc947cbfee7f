"""Many labels in Lightning: train on macro-F1, keep the best checkpoint by that metric, and calibrate it."""

import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from metricfit.torch import MetricLoss
from sklearn.datasets import make_multilabel_classification
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Tagger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 8))
        # As a submodule, the loss follows the model's device and joins its checkpoints.
        self.loss = MetricLoss("macro_f1")
        self.meter = self.loss.meter()

    def forward(self, X):
        return self.net(X)

    def training_step(self, batch):
        X, y = batch
        return self.loss(self(X), y)

    def validation_step(self, batch):
        X, y = batch
        self.meter.update(self(X), y)

    def on_validation_epoch_end(self):
        """The value of the loss moves with its running counts, so checkpoints are chosen by the metric."""
        self.log("macro_f1", self.meter.compute())
        self.meter.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


lightning.seed_everything(0)
X, y = map(torch.tensor, make_multilabel_classification(2400, 40, n_classes=8, random_state=0))
train, valid, test = zip((X.float() - 1).split([1600, 400, 400]), y.split([1600, 400, 400]), strict=True)

with tempfile.TemporaryDirectory() as folder:
    best = ModelCheckpoint(folder, monitor="macro_f1", mode="max")
    trainer = lightning.Trainer(max_epochs=6, devices=1, callbacks=best, logger=False, enable_progress_bar=False)
    trainer.fit(Tagger(), DataLoader(TensorDataset(*train), 64, shuffle=True), DataLoader(TensorDataset(*valid), 200))
    model = Tagger.load_from_checkpoint(best.best_model_path, map_location="cpu").eval()

with torch.no_grad():
    model.loss.calibrate(model(valid[0]), valid[1])
    value = model.loss.score(model(test[0]), test[1])
print(f"macro-F1 on new rows: {value:.3f}")
assert value > 0.55
