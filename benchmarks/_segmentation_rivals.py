"""The usual losses of segmentation, on scores of shape (batch, 1 or classes, height, width) and class numbers.

The Lovasz losses follow Berman, Rannen Triki and Blaschko (CVPR 2018). All pool the pixels of a batch.
"""

import torch
from torch.nn import functional


def cross_entropy(scores, masks):
    if scores.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(scores[:, 0], masks.float())
    return functional.cross_entropy(scores, masks)


def soft_dice(scores, masks):
    if scores.shape[1] == 1:
        called, truth = scores.sigmoid(), masks[:, None].float()
    else:
        known = (masks >= 0)[:, None]
        called = scores.softmax(dim=1) * known
        truth = torch.zeros_like(scores).scatter_(1, masks.clamp(min=0)[:, None], known.float())
    hits, sizes = (called * truth).sum(dim=(0, 2, 3)), (called + truth).sum(dim=(0, 2, 3))
    return 1 - ((2 * hits + 1) / (sizes + 1)).mean()


def lovasz(scores, masks):
    """The Lovasz hinge for one score a pixel, and otherwise the Lovasz softmax over the classes that are present."""
    known = masks >= 0
    columns, labels = scores.movedim(1, 0)[:, known], masks[known]
    if len(columns) == 1:
        truth = labels[None].float()
        errors = (1 - columns * (2 * truth - 1)).relu()
    else:
        present = labels.unique()
        truth = (labels == present[:, None]).float()
        errors = (truth - columns.softmax(dim=0)[present]).abs()
    keys = -errors.detach()  # on the CPU, NumPy's sort is several times as fast
    order = keys.argsort(dim=1) if keys.is_cuda else torch.from_numpy(keys.numpy().argsort(axis=1))
    errors, truth = errors.gather(1, order), truth.gather(1, order)
    sizes = truth.sum(dim=1, keepdim=True)
    jaccard_losses = 1 - (sizes - truth.cumsum(dim=1)) / (sizes + (1 - truth).cumsum(dim=1))
    return (errors * jaccard_losses.diff(dim=1, prepend=torch.zeros_like(sizes))).sum(dim=1).mean()


def monai_dice_ce(scores, masks):
    """MONAI's loss: for one score with each image's Dice, and for many classes with the batch's.

    It has no index to ignore, so such pixels get a sure score of class 0, which costs nothing.
    """
    from monai.losses import DiceCELoss

    if scores.shape[1] == 1:
        return DiceCELoss(sigmoid=True)(scores, masks[:, None].float())
    sure = 30 * torch.eye(scores.shape[1], device=scores.device)[0, :, None, None]
    scores = torch.where(masks[:, None] >= 0, scores, sure)
    return DiceCELoss(to_onehot_y=True, softmax=True, batch=True)(scores, masks.clamp(min=0)[:, None])


RIVALS = {
    "MONAI": monai_dice_ce,
    "cross-entropy": cross_entropy,
    "plus Dice": lambda scores, masks: cross_entropy(scores, masks) + soft_dice(scores, masks),
    "plus Lovasz": lambda scores, masks: cross_entropy(scores, masks) + lovasz(scores, masks),
}
