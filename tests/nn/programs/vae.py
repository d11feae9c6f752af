"""A convolutional variational autoencoder of bars."""

import torch
import torch.utils.data
from torch import nn, optim
from torch.nn import functional as F
from torch.optim.lr_scheduler import StepLR

torch.manual_seed(0)
torch.backends.cudnn.benchmark = True
device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")


class Bars(torch.utils.data.Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, i):
        image = torch.zeros(1, 4, 4)
        image[0, i % 2] = 1
        return image, i % 2


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.LeakyReLU(0.2, True), nn.Flatten())
        self.moments, self.expand = nn.Linear(16, 4), nn.Linear(2, 16)
        self.decoder = nn.ConvTranspose2d(4, 1, 4, 2, 1)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                nn.init.kaiming_normal_(m.weight, mode="fan_out", nonlinearity="relu")
                m.bias.data.zero_()

    def forward(self, x):
        mu, logvar = self.moments(self.encoder(x)).chunk(2, dim=1)
        z = mu + torch.randn_like(mu) * logvar.mul(0.5).exp_()
        return torch.sigmoid(self.decoder(F.relu(self.expand(z)).view(-1, 4, 2, 2))), mu, logvar


model = VAE().to(device, memory_format=torch.channels_last)
optimizer = optim.Adam(model.parameters(), lr=3e-2)
scheduler = StepLR(optimizer, step_size=5, gamma=0.7)
loader = torch.utils.data.DataLoader(Bars(), batch_size=8, shuffle=True, num_workers=0, pin_memory=False)
totals = torch.zeros(10)
for epoch in range(10):
    for images, _ in loader:
        optimizer.zero_grad()
        rebuilt, mu, logvar = model(images.to(device, non_blocking=True))
        divergence = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
        loss = F.binary_cross_entropy(rebuilt, images, reduction="sum") + divergence
        loss.backward()
        optimizer.step()
        totals[epoch] += loss.item() / len(loader.dataset)
    scheduler.step()
assert totals[-1] < 0.7 * totals[0], totals
print("learned:", totals[-1])
