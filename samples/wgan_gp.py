"""Train a Wasserstein GAN on a ring of eight Gaussians.

The gradient penalty is taken outside the compiled critic, which is thus differentiated twice.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat import nn

ANGLES = np.arange(8) * np.pi / 4
CENTRES = np.sqrt(2) * np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)
SPREAD, BATCH, NOISE = 0.05, 256, 8


def network(inputs, outputs):
    hidden = [layer for size in (inputs, 64, 64) for layer in (nn.Linear(size, 64), nn.ReLU())]
    return ds.jit.to_static(nn.Sequential(*hidden, nn.Linear(64, outputs)))


def real_samples(rng):
    points = CENTRES[rng.integers(8, size=BATCH)] + rng.normal(0, SPREAD, (BATCH, 2))
    return ds.to_tensor(points, "float32")


def gradient_penalty(critic, real, fake):
    mixed = fake + ds.rand([BATCH, 1]) * (real - fake)
    mixed.stop_gradient = False
    (slope,) = ds.grad(critic(mixed), mixed, create_graph=True)
    return ((ds.norm(slope, axis=1) - 1) ** 2).mean()


def descend(optimizer, loss):
    optimizer.clear_grad()
    loss.backward()
    optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    ds.seed(args.seed)
    rng, generator, critic = np.random.default_rng(args.seed), network(NOISE, 2), network(2, 1)
    rate = ds.optimizer.lr.CosineAnnealingDecay(1e-3, args.steps)
    generator_adam, critic_adam = (
        ds.optimizer.Adam(rate, beta1=0.5, beta2=0.9, parameters=net.parameters())
        for net in (generator, critic)
    )
    for _ in (bar := trange(args.steps)):
        for _ in range(5):
            real, fake = real_samples(rng), generator(ds.randn([BATCH, NOISE])).detach()
            distance = critic(real).mean() - critic(fake).mean()
            descend(critic_adam, 0.1 * gradient_penalty(critic, real, fake) - distance)
        descend(generator_adam, -critic(generator(ds.randn([BATCH, NOISE]))).mean())
        rate.step()
        bar.set_postfix(distance=distance.item(), refresh=False)

    samples = generator(ds.randn([4000, NOISE])).numpy()
    shares = (np.linalg.norm(samples[:, None] - CENTRES, axis=2) < 3 * SPREAD).mean(0)
    print(f"modes covered: {(shares > 1 / 16).sum()} of 8")
    print(f"samples within three deviations of a mode: {shares.sum():.0%}")
    plt.scatter(*samples.T, s=3, alpha=0.3, label="generated")
    plt.scatter(*CENTRES.T, c="k", marker="x", label="true centres")
    plt.axis("equal")
    plt.legend(loc="center")
    plt.savefig(args.output / "wgan_gp.png")


if __name__ == "__main__":
    main()
