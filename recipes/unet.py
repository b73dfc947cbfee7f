"""A U-Net that finds small bright discs in noise, trained on the Dice of each image under autocast."""

import torch
from metricfit.torch import MetricLoss
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def draw(n_images, size=32):
    """Return images and their masks. A fifth of the masks are empty."""
    places = torch.stack(torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij"))
    centres, radii = size * torch.rand(n_images, 2, 1, 1), 1.5 + 3 * torch.rand(n_images, 1, 1)
    masks = ((places - centres).norm(dim=1) < radii) & (torch.rand(n_images, 1, 1) < 0.8)
    images = 1.5 * masks[:, None] + torch.randn(n_images, 1, size, size)
    return images.to(DEVICE), masks.to(DEVICE)


def block(n_in, n_out):
    return nn.Sequential(nn.Conv2d(n_in, n_out, 3, padding=1), nn.BatchNorm2d(n_out), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = block(1, 8), block(8, 16), block(24, 8)
        self.head = nn.Conv2d(8, 1, 1)

    def forward(self, images):
        fine = self.down(images)
        coarse = functional.interpolate(self.middle(functional.max_pool2d(fine, 2)), scale_factor=2)
        return self.head(self.up(torch.cat([fine, coarse], dim=1)))


torch.manual_seed(0)
net, loss = UNet().to(DEVICE), MetricLoss("dice", per_sample=True).to(DEVICE)
optimiser, scaler = torch.optim.Adam(net.parameters(), 0.02), torch.amp.GradScaler(DEVICE, enabled=DEVICE == "cuda")
for _ in range(150):
    images, masks = draw(8)
    optimiser.zero_grad()
    with torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
        value = loss(net(images), masks)
    scaler.scale(value).backward()
    scaler.step(optimiser)
    scaler.update()

with torch.no_grad():
    images, masks = draw(32)
    loss.calibrate(net.eval()(images), masks)
    images, masks = draw(64)
    dice = loss.score(net(images), masks)
print(f"mean Dice of new images: {dice:.3f}")
assert dice > 0.75
