"""Layer subclasses with control flow in forward()."""

import dy2stat as ds
import dy2stat.nn.functional as F
from dy2stat import nn
from tests.conversion.support import case, pattern


def linear(n_in, n_out, seed):
    layer = nn.Linear(n_in, n_out)
    layer.to(dtype="float64")
    layer.weight.set_value(0.8 * pattern([n_in, n_out], seed))
    layer.bias.set_value(0.2 * pattern([n_out], seed + 50))
    return layer


class Block(nn.Layer):
    def __init__(self, seed=1):
        super().__init__()
        self.fc = linear(3, 3, seed)

    def forward(self, x):
        if x.mean() > 0:
            return ds.tanh(self.fc(x))
        return self.fc(x * x)


@case([[0.5, 0.2, 0.9]], [[-0.5, 0.2, -0.9]])
class SublayerInEachBranch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.positive = linear(3, 2, seed=2)
        self.negative = nn.Sequential(linear(3, 4, 3), nn.Tanh(), linear(4, 2, 4))

    def forward(self, x):
        if x.sum() > 0:
            y = self.positive(x)
        else:
            y = self.negative(x)
        return F.sigmoid(y)


@case([[0.5, 0.2, 0.9]], [[-0.5, 0.2, -0.9]], [[2.0, 1.5, 0.1]])
class SuperForward(Block):
    def forward(self, x):
        if x.abs().max() < 1:
            return x + super().forward(x)
        return super().forward(x / x.abs().max())


@case(([[0.5, 0.2, 0.9]], 1), ([[0.5, 0.2, 0.9]], 4), ([[0.5, 0.2, 0.9]], 0))
class SharedSublayerInLoop(nn.Layer):
    def __init__(self):
        super().__init__()
        self.block = Block(seed=5)

    def forward(self, x, depth):
        for _ in range(depth):
            x = 0.5 * x + self.block(x)
        return x


@case(([[0.5, 0.2, 0.9]], 0.1), ([[0.5, 0.2, 0.9]], 50.0), ([[-0.9, 0.2, 0.1]], 1.5))
class EarlyExitFromLayerList(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stages = nn.LayerList([linear(3, 3, seed) for seed in (6, 7, 8)])

    def forward(self, x, enough):
        for stage in self.stages:
            x = x + ds.tanh(stage(x))
            if (x * x).sum() > enough:
                break
        return x


@case([0.5, 2.2, 0.9], [0.1, 0.2, -0.1])
class ParameterBufferAndMethod(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter(
            [3], dtype="float64", default_initializer=nn.initializer.Constant(0.75)
        )
        self.register_buffer("centre", ds.to_tensor(0.1 * pattern([3], 9)))
        self.radius = 0.5

    def outside(self, x):
        return ((x - self.centre) ** 2).sum() > self.radius**2

    def forward(self, x):
        while self.outside(x):
            x = self.centre + self.gain * ds.tanh(x - self.centre)
        return x * self.gain


@case([[0.5, 0.2, 0.9], [0.1, -0.4, 0.3]], [[-0.5, -0.2, 0.1], [-0.9, 0.4, -0.3]])
class AttributesSetInForward(nn.Layer):
    def __init__(self, residual=True, head=None):
        super().__init__()
        self.block = Block(seed=10)
        self.residual = residual
        self.head = head

    def forward(self, x):
        self.hidden = self.block(x)
        if x[0, 0] > 0:
            self.hidden = self.hidden * x
        y = x + self.hidden if self.residual else self.hidden
        if self.head is not None:
            y = self.head(y)
        return F.softmax(y, axis=-1)


@case([[0.5, 0.2], [0.1, 0.7]], [[-0.5, -0.2], [0.3, -0.9]])
class LaplacianOfNetwork(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(linear(2, 4, 11), nn.Tanh(), linear(4, 1, 12))

    def forward(self, points):
        u = self.net(points)
        (du,) = ds.grad(u, points, create_graph=True)
        residual = u[:, 0] if points.mean() > 0 else -u[:, 0]
        for axis in range(2):
            (ddu,) = ds.grad(du[:, axis], points, create_graph=True)
            residual = residual + ddu[:, axis]
        return residual
