"""Loops that touch a few rows of something long in each trip. `x` has `n + 2` rows or more."""

import dy2stat as ds

PATTERNS = {}


def pattern(function):
    PATTERNS[function.__name__] = function
    return function


@pattern
def append(x, w, n):
    h, kept = x[0], []
    for _ in range(n):
        h = ds.tanh(h @ w + 0.1)
        kept.append(h)
    return ds.stack(kept).square().mean()


@pattern
def last_state(x, w, n):
    states = [x[0]]
    for _ in range(n):
        states.append(ds.tanh(states[-1] @ w + 0.1))
    return ds.stack(states).square().mean() + states[-1].sum()


@pattern
def last_two_states(x, w, n):
    states = [x[0], x[1]]
    for _ in range(n):
        states.append(ds.tanh(states[-1] @ w - 0.5 * states[-2] + 0.1))
        extra = states[-1] * states[-3] / len(states)
        states.append(states[-1] + extra)
    return ds.stack(states).square().mean()


@pattern
def state_by_position(x, w, n):
    states = [x[0]]
    for t in range(n):
        states.append(ds.tanh(states[t] @ w + 0.3 * states[t // 2] + 0.1))
    return ds.stack(states).square().mean()


@pattern
def rows(x, w, n):
    h = x[0]
    for t in range(n):
        h = ds.tanh(h @ w + x[t] - 0.5 * x[t + 1] * x[t, 0])
    return h.sum()


@pattern
def columns(x, w, n):
    h, wide = x[0], x.T * 2
    for t in range(n):
        h = ds.tanh(h @ w + wide[:, t] + wide[0, t] + x[:, 1][t] + wide[1:, t].sum())
    return h.sum()


@pattern
def windows(x, w, n):
    h = x[0]
    for t in range(n):
        h = ds.tanh(h @ w + x[t : t + 2].sum(0))
    return h.sum()


@pattern
def lookups(x, w, n):
    h, ids = x[0], ds.arange(2 * x.shape[0]).reshape([-1, 2]) * 7 % 5
    for t in range(n):
        h = ds.tanh(h @ w + x[ids[t]].mean(0))
    return h.sum()


@pattern
def selected_rows(x, w, n):
    h, series = x[0], ds.sin(x)
    for t in range(n):
        row = series[t]
        h = ds.tanh(h @ w + ds.where(row > 0, ds.sqrt(row + 1), h))
    return h.sum()


@pattern
def writes(x, w, n):
    h, out = x[0], ds.zeros_like(x)
    for t in range(n):
        h = ds.tanh(h @ w + 0.1)
        out[t] = h
    return out.square().mean()


@pattern
def writes_and_reads(x, w, n):
    out = x.clone()
    for t in range(1, n + 1):
        out[t] = ds.tanh(out[t - 1] @ w + x[t])
        out[t, 0] += 0.1 * out[t - 1, 1] * out[t, 2]
    return out.square().mean()


@pattern
def reads_at_times(x, w, n):
    h, loss = x[0], x[0, 0] * 0
    for t in range(n):
        h = ds.tanh(h @ w + 0.1)
        if t % 3 == 0:
            loss = loss + (h - x[t]).square().sum()
    return loss


@pattern
def writes_at_times(x, w, n):
    h, out = x[0], ds.zeros_like(x)
    for t in range(n):
        h = ds.tanh(h @ w + x[t])
        if t % 3 == 0:
            out[t // 3] = h
    return out.square().mean()


@pattern
def reads_own_writes_at_times(x, w, n):
    out = ds.zeros_like(x)
    for t in range(n):
        before = out[t - 1] @ w if t > 0 else x[0]
        out[t] = ds.tanh(before + x[t])
    return out.square().mean()


@pattern
def appends_at_times(x, w, n):
    h, kept = x[0], [x[1]]
    for t in range(n):
        h = ds.tanh(h @ w + x[t])
        if t % 3 == 0:
            kept.append(h)
    return ds.stack(kept).square().mean()


@pattern
def appends_by_data(x, w, n):
    h, kept = x[0], [x[1]]
    for t in range(n):
        h = ds.tanh(h @ w + x[t])
        if h[0] > 0:
            kept.append(h)
    return ds.stack(kept).square().mean()


@pattern
def nested(x, w, n):
    h, out = x[0], ds.zeros_like(x)
    for i in range(n // 3):
        for j in range(3 + 0 * i):
            h = ds.tanh(h @ w + x[3 * i + j])
            out[3 * i + j] = h
    return out.square().mean()


@pattern
def stops_early(x, w, n):
    states, t = [x[0]], 0 * n
    while t < n and states[-1].sum() < 100:
        states.append(ds.tanh(states[-1] @ w + x[t]))
        t += 1
    return ds.stack(states).square().mean()


def derivatives(function, order):
    """The loss and its gradients, or for order 2, the gradients of their norm."""

    def step(x, w, n):
        loss = function(x, w, n)
        grads = ds.grad(loss, [x, w], create_graph=order > 1)
        if order > 1:
            grads = ds.grad(sum(grad.square().sum() for grad in grads), [x, w])
        return [loss, *grads]

    return step
