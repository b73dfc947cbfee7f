"""Tagging people and places among the tokens of short sentences: a pretrained encoder trained on macro-F1."""

import random

import torch
from metricfit.torch import MetricLoss
from transformers import AutoModelForTokenClassification, AutoTokenizer, DataCollatorForTokenClassification

from _trainer import ENCODER, train_in_two_runs

NAMES = {"PERSON": ["Anna", "Omar", "Mei", "Peter", "Ingrid"], "PLACE": ["Paris", "Lagos", "Lima", "Oslo", "Hanoi"]}
TAGS = {"PERSON": 1, "PLACE": 2}
PATTERNS = ["PERSON flew to PLACE", "we met PERSON last week", "it rained all day in PLACE", "nobody came to the party"]


def make_model():
    model = AutoModelForTokenClassification.from_pretrained(ENCODER, num_labels=3)
    model.metric_loss = MetricLoss("macro_f1")
    return model


def sentence():
    slots = random.choice(PATTERNS).split()
    tokens = tokenizer([random.choice(NAMES.get(slot, [slot])) for slot in slots], is_split_into_words=True)
    return {**tokens, "labels": [-100 if word is None else TAGS.get(slots[word], 0) for word in tokens.word_ids()]}


random.seed(0)
tokenizer = AutoTokenizer.from_pretrained(ENCODER)
train, test = [sentence() for _ in range(400)], [sentence() for _ in range(100)]
trainer = train_in_two_runs(make_model, train, DataCollatorForTokenClassification(tokenizer))

loss, result = trainer.model.metric_loss, trainer.predict(test)
value = loss.score(torch.tensor(result.predictions), torch.tensor(result.label_ids))
print(f"macro-F1 on new tokens: {value:.3f}")
assert value > 0.9
