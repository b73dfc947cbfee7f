"""Span F1 and F2 on NCBI disease of ``ChainLoss`` beside pytorch-crf, on the frozen features of a small encoder.

    python benchmarks/encoder_spans.py [--cache FOLDER]

It needs ``transformers``, and downloads the encoder. A linear layer gives the emissions. Each side keeps the epoch
that is best on the development sentences, which also set ChainLoss's threshold and the CRF's bias on O.
"""

import argparse
import copy

import numpy as np
import torch
from _common import header, row
from _span_scores import block_counts, difference, score, shown
from _structured import path
from joblib import Memory
from torch.nn.utils.rnn import pad_sequence
from torchcrf import CRF

from metricfit.files._conll import read_corpus
from metricfit.torch import ChainLoss

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TAGS = ["O", "B-Disease", "I-Disease"]
N_SEEDS, N_EPOCHS, BATCH_SIZE, LEARNING_RATE = 2, 5, 64, 0.02
BIASES = 1, 0.5, 0, -0.25, -0.5, -0.75, -1, -1.5, -2, -3


def encode(part):
    """Return batches of sentences of like length: their numbers, the features of each word's first piece, and tags."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()
    corpus = read_corpus(path(f"text/ncbi_disease/{part}.tsv.gz"))
    words, tags = corpus.cells(0), corpus.cells(1)
    order = np.argsort([len(sentence) for sentence in words], kind="stable")
    batches = []
    for numbers in np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE)):
        pieces = tokenizer([words[n] for n in numbers], is_split_into_words=True, padding=True, return_tensors="pt")
        with torch.no_grad():
            hidden = encoder(**pieces).last_hidden_state
        firsts = [
            [pieces.word_to_tokens(k, word).start for word in range(len(words[n]))] for k, n in enumerate(numbers)
        ]
        features = pad_sequence([states[first] for states, first in zip(hidden, firsts, strict=True)], batch_first=True)
        targets = [torch.tensor([TAGS.index(tag) for tag in tags[n]]) for n in numbers]
        batches.append((numbers, features, pad_sequence(targets, batch_first=True, padding_value=-1)))
    return batches


def as_one_batch(batches):
    """Return the features, tags and mask of all the sentences, in the order of the file."""
    rows = {n: (x[y >= 0], y[y >= 0]) for batch in batches for n, x, y in zip(*batch, strict=True)}
    features, tags = zip(*(rows[number] for number in sorted(rows)), strict=True)
    tags = pad_sequence(tags, batch_first=True, padding_value=-1)
    return pad_sequence(features, batch_first=True), tags.clamp(min=0), tags >= 0


def epochs(head, sign, train, seed):
    """Train by Adam with a falling rate, and yield a copy of the linear layer and the head after each epoch."""
    layer = torch.nn.Linear(train[0][1].shape[2], len(TAGS))
    optimiser = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, N_EPOCHS * len(train))
    rng = np.random.default_rng(seed)
    for _ in range(N_EPOCHS):
        for number in rng.permutation(len(train)):
            _, features, tags = train[number]
            optimiser.zero_grad()
            (sign * head(layer(features), tags.clamp(min=0), tags >= 0, reduction="mean")).backward()
            optimiser.step()
            schedule.step()
        yield copy.deepcopy(layer).requires_grad_(False), copy.deepcopy(head).requires_grad_(False)


def counts_of(layer, head, data, bias=0.0):
    features, tags, mask = data
    paths = head.decode(layer(features) + torch.tensor([bias, 0.0, 0.0]), mask)
    truth = [row[kept].tolist() for row, kept in zip(tags, mask, strict=True)]
    return block_counts(*([[TAGS[tag] for tag in row] for row in part] for part in (truth, paths)))


def run(seed, train, dev, test):
    """Return, for each beta, the test counts of the CRF, the CRF with a bias, and ChainLoss."""
    torch.manual_seed(seed)
    crfs = [(counts_of(*model, dev), model) for model in epochs(CRF(len(TAGS), batch_first=True), -1, train, seed)]
    results = {}
    for beta in (1, 2):
        _, crf = max(crfs, key=lambda entry: score(entry[0], beta))
        bias = max(BIASES, key=lambda bias: score(counts_of(*crf, dev, bias), beta))
        torch.manual_seed(seed)
        models = list(epochs(ChainLoss(len(TAGS), f"span_f{beta}", labels=TAGS, batch_first=True), 1, train, seed))
        ours = max(models, key=lambda model: model[1].calibrate(model[0](dev[0]), *dev[1:]).held_out_score_)
        results[beta] = counts_of(*crf, test), counts_of(*crf, test, bias), counts_of(*ours, test)
    return results


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cache")
    encoded = Memory(parser.parse_args().cache, verbose=0).cache(encode)
    train, dev, test = encoded("train"), as_one_batch(encoded("devel")), as_one_batch(encoded("test"))
    results = [run(seed, train, dev, test) for seed in range(N_SEEDS)]
    header("NCBI", "pytorch-crf", "with a bias", "ChainLoss", "less pytorch-crf", "less the biased")
    for beta in (1, 2):
        plain, biased, ours = np.swapaxes([result[beta] for result in results], 0, 1)
        differences = (shown(difference(ours, rival, beta)) for rival in (plain, biased))
        row(f"F{beta}", *(f"{score(counts, beta):.4f}" for counts in (plain, biased, ours)), *differences)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
