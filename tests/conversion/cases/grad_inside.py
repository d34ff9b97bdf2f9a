"""Calls to grad() inside the compiled function."""

import dy2stat as ds
from tests.conversion.support import case


@case([0.5, 1.2], [-0.7, 0.3])
def grad_through_branch(x):
    if x.sum() > 0:
        y = ds.sin(x) * x
    else:
        y = ds.exp(x) * x
    (dx,) = ds.grad(y, x, create_graph=True)
    return y, dx


@case(([0.5, 1.2], True), ([0.5, 1.2], False))
def grad_in_branch(x, penalise):
    loss = (ds.tanh(x) * x).sum()
    if penalise:
        (dx,) = ds.grad(loss, x, create_graph=True)
        loss = loss + (dx * dx).sum()
    return loss


@case(([1.0, -0.6], 1), ([1.0, -0.6], 4), ([1.0, -0.6], 0))
def grad_in_loop_body(x, steps):
    for _ in range(steps):
        energy = (x * x * x * x).sum() + ds.sin(x[0] * x[1])
        (dx,) = ds.grad(energy, x, create_graph=True)
        x = x - 0.1 * dx
    return x


@case([0.3, 0.2], [0.9, 1.1], [1.8, 1.5])
def grad_through_while(x):
    y = x
    while y.sum() < 3:
        y = y + ds.sin(y) * ds.exp(-x)
    (dx,) = ds.grad(y, x, create_graph=True)
    return dx


@case(([0.4, 0.9], 0), ([0.4, 0.9], 1), ([0.4, 0.9], 3))
def grad_through_zero_trip_loop(x, n):
    y = x * x * x
    for _ in range(n):
        y = ds.sin(y) + x
    return ds.grad(y, x, create_graph=True)[0]


@case(([0.8, 0.5], 2), ([1.6, 1.1], 3), ([0.1, 0.2], 1))
def grad_through_nested_loops(x, rounds):
    y = x
    for _ in range(rounds):
        y = y * x + x
        while y.sum() > 1:
            y = 0.6 * ds.tanh(y)
    return ds.grad((y * y).sum(), x, create_graph=True)[0]


@case((0.9, 8), (0.3, 8), (0.3, 2))
def second_order_through_break(t, limit):
    y = t
    for _ in range(limit):
        y = y + t * ds.sin(y)
        if y > 1:
            break
    (slope,) = ds.grad(y, t, create_graph=True)
    (curvature,) = ds.grad(slope, t, create_graph=True)
    return slope, curvature


@case([0.5, 0.8], [-0.4, 0.1])
def third_order_through_branch(x):
    y = ds.tanh(x) if x.sum() > 0 else ds.exp(-x * x)
    derivatives = []
    for _ in range(3):
        (y,) = ds.grad(y, x, create_graph=True)
        derivatives.append(y)
    return derivatives


@case((0.6, 1), (0.6, 3))
def fourth_order_through_loop(t, n):
    y = t
    for _ in range(n):
        y = ds.tanh(y) * t
    for _ in range(4):
        (y,) = ds.grad(y, t, create_graph=True)
    return y


@case([0.5, 1.2], [-0.7, 0.3])
def grad_wrt_intermediate(x):
    hidden = ds.tanh(x)
    if hidden.sum() > 0:
        y = hidden * hidden * x
    else:
        y = ds.sin(hidden) + x
    d_hidden, dx = ds.grad(y, [hidden, x], create_graph=True)
    return d_hidden, dx


@case(([0.5, 1.2], [1.0, -2.0], 1), ([0.5, 1.2], [0.3, 0.4], 3))
def grad_outputs(x, v, n):
    y = x
    for _ in range(n):
        y = ds.sin(y) * x
    z = x * x
    return ds.grad([y, z], [x], grad_outputs=[v, v * x], create_graph=True)[0]


@case([0.5, 1.2], [-0.7, 0.3])
def no_grad_vars(x):
    gate = ds.tanh(x)
    y = gate * x * x if x.sum() > 0 else gate * ds.sin(x)
    return ds.grad(y, x, create_graph=True, no_grad_vars=[gate])[0]


@case(([0.5, 1.2], [0.3, 0.4]), ([-0.7, 0.3], [0.3, 0.4]))
def allow_unused(x, spare):
    y = x * x * x if x.sum() > 0 else ds.cos(x)
    dx, d_spare = ds.grad(y, [x, spare], create_graph=True, allow_unused=True)
    if d_spare is None:
        d_spare = ds.zeros_like(spare)
    return dx * spare + d_spare


@case(([0.5, 1.2], [0.3, 0.4]), ([-0.7, 0.3], [0.3, 0.4]))
def unused_on_one_path(x, spare):
    y = x * spare * spare if x.sum() > 0 else ds.cos(x)
    grads = ds.grad(y, [x, spare], create_graph=True, allow_unused=True)
    total = sum([(g * g).sum() for g in grads if g is not None])
    return total, grads[1], x - 5 if grads[1] is None else grads[1] * x


@case(([0.5, 1.2], [0.3, 0.4]), ([7.0, 3.0], [0.3, 0.4]))
def unused_after_no_trips(x, step):
    y = x * x
    while y.sum() < 4:
        y = y + step * x
    dx, d_step = ds.grad(y, [x, step], create_graph=True, allow_unused=True)
    return dx + (d_step if d_step is not None else ds.ones_like(step))


@case([0.5, 1.2], [-0.7, 0.3])
def gradient_without_graph_is_constant(x):
    y = ds.sin(x) * x if x.sum() > 0 else x * x * x
    (dx,) = ds.grad(y, x, create_graph=False)
    return dx * x * x


@case([0.5, 1.2], [-0.7, 0.3])
def detach_in_one_branch(x):
    target = ds.tanh(x)
    if x.sum() > 0:
        target = target.detach()
    (dx,) = ds.grad(target * ds.sin(x), x, create_graph=True)
    return dx * x


@case((0.5, 0.8, 1), (0.5, 0.8, 3))
def two_grads_of_one_output(x, t, n):
    u = x * t
    for _ in range(n):
        u = ds.sin(u + x) * t
    (u_x,) = ds.grad(u, x, create_graph=True)
    (u_t,) = ds.grad(u, t, create_graph=True)
    return u_t + u * u_x


@case(([0.5, 1.2], 1), ([0.5, 1.2], 3))
def grad_wrt_new_leaf(x, steps):
    probe = x.detach()
    for _ in range(steps):
        probe.stop_gradient = False
        (direction,) = ds.grad(ds.sin(probe * probe).sum(), probe)
        probe = (probe + 0.1 * direction).detach()
    return ds.tanh(x * probe)


@case([0.5, 1.2], [-0.7, 0.3], max_order=1)
def hook_changes_outer_gradient(x):
    hidden = ds.sin(x)
    hidden.register_hook(lambda g: 0.5 * g)
    if x.sum() > 0:
        return hidden * hidden + x
    return ds.exp(hidden)


@case([0.5, 1.2], [0.1, 0.2])
def hook_changes_inner_gradient(x):
    def clip(g):
        size = g.abs().max()
        if size > 1:
            return g / size
        return g

    hidden = x * x
    hidden.register_hook(clip)
    (dx,) = ds.grad((hidden * hidden).sum(), x)
    return dx * ds.sin(x)


@case(2.0, -1.5, 0.0)
def untaken_branch_would_be_nan(t):
    if t > 0.5:
        y = ds.sqrt(t) * ds.log(t) + 1 / t
    else:
        y = ds.sin(t) * t
    (dt,) = ds.grad(y, t, create_graph=True)
    return y, dt


@case(30.0, 2.4, -4.0)
def extra_trip_would_be_nan(t):
    y = t * ds.tanh(t) + t / 2 - 3
    while y > 0:
        y = ds.log(y)
    return ds.grad(y * y, t, create_graph=True)[0]


class Rectify(ds.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.clip(min=0)

    @staticmethod
    def backward(context, grad):
        (x,) = context.saved_tensor()
        masked = grad.clone()
        masked[x < 0] = 0
        return masked


class Root(ds.autograd.PyLayer):
    """Its backward differentiates a function again, as a checkpoint does, and may raise."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return ds.sqrt(x)

    @staticmethod
    def backward(context, grad):
        x = context.saved_tensor()[0].detach().requires_grad_()
        assert (x > 0).all()
        with ds.enable_grad():
            return ds.grad(ds.sqrt(x), x, grad)[0]


@case([0.5, 1.2], [-0.7, 0.3])
def backward_that_writes_to_its_own_tensors(x):
    return Rectify.apply(x) ** 2


@case([0.5, 1.2], [0.0, 0.3], max_order=1)
def backward_that_would_raise_on_the_other_path(x):
    root = Root.apply(x)
    return root if x.min() > 0 else x * x


@case([0.5, 1.2], [0.0, 0.3])
def determinant_that_a_branch_guards(x):
    volume = ds.linalg.det(ds.diag(ds.concat([x, x])))
    return ds.log(volume) if volume > 1e-3 else (x**3).sum()
