"""What the latest example drew, so that a long run can count distinct programs."""

from collections import deque

latest = deque(maxlen=20)


def drawn(program):
    latest.append(program)
    return program
