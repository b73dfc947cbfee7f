"""Hugging Face's Trainer with a MetricLoss, for the two recipes beside this file."""

import os
import tempfile

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed

# A pretrained encoder of 22 million parameters, or the name or folder of another.
ENCODER = os.environ.get("ENCODER", "sentence-transformers/all-MiniLM-L6-v2")


def trainer_of(model, *arguments, **options):
    """As part of the model, ``metric_loss`` has its running counts saved in checkpoints."""
    return Trainer(model, *arguments, compute_loss_func=model.metric_loss, **options)


class Interrupt(TrainerCallback):
    def on_save(self, args, state, control, **_):
        control.should_training_stop = True


def train_in_two_runs(make_model, rows, collator, n_steps=24):
    """Train halfway, then resume in a new model from the checkpoint, as after a crash. Return the trainer."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=n_steps,
            save_steps=n_steps // 2,
            per_device_train_batch_size=8,
            gradient_accumulation_steps=2,
            learning_rate=3e-4,
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
        )
        set_seed(0)
        first = trainer_of(make_model(), arguments, collator, rows, callbacks=[Interrupt()])
        first.train()
        second = trainer_of(make_model(), arguments, collator, rows, callbacks=[SameLoss(first.model.metric_loss)])
        second.train(resume_from_checkpoint=True)
    return second


class SameLoss(TrainerCallback):
    """Checks that a resumed run starts from the counts that the first run had."""

    def __init__(self, earlier):
        self.earlier = earlier

    def on_train_begin(self, args, state, control, model, **_):
        torch.testing.assert_close(model.metric_loss.state_dict(), self.earlier.state_dict())
