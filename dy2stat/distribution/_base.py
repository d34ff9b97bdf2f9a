"""What all distributions share, and the divergence between two of them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.state import call_user, recording
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_shape, common_shape
from dy2stat._ops.extents import Size
from dy2stat._ops.rearranging import stretched
from dy2stat.distribution._numerics import Shape

Divergence = TypeVar("Divergence", bound=Callable[[Any, Any], Tensor])


class AttributesOnly:
    """An object that is only its attributes, which a compiled function can return or branch on."""

    _is_record = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if all("_is_record" in vars(base) for base in cls.__bases__):  # not so for a Layer
            cls._is_record = True


class Distribution(AttributesOnly):
    """The base class. A draw has the shape `shape + batch_shape + event_shape`.

    A distribution holds the tensors that it is given and derives nothing ahead, so one that is made
    of parameters follows them through training.
    """

    # Read through an instance, so that a compiled function sees a later `register_kl`.
    _registered: ClassVar[dict[tuple[type, type], Callable[[Any, Any], Tensor]]] = {}

    def __init__(self, batch_shape: Sequence[Size] = (), event_shape: Sequence[Size] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the array of independent distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The root of the variance."""
        return ops.sqrt(self.variance)

    def sample(self, shape: ShapeLike = ()) -> Tensor:
        """Draws through which no gradient flows, unless the family says otherwise."""
        with recording(False):
            return self.rsample(shape)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        """Draws that are differentiable functions of the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: TensorLike) -> Tensor:
        """The logarithm of the density, or of the probability, at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: TensorLike) -> Tensor:
        """The density, or the probability, at `value`."""
        return ops.exp(self.log_prob(value))

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: "Distribution") -> Tensor:
        """The Kullback-Leibler divergence KL(self || other)."""
        # The family's own comes first, since a registered function may call this method.
        if any(_has_divergence(kind) and isinstance(other, kind) for kind in type(self).__mro__):
            return self._divergence(other)
        return kl_divergence(self, other)

    def _divergence(self, other: Any) -> Tensor:
        """KL(self || other), where `other` is of the class that defines this method."""
        raise NotImplementedError

    def _lacks(self, what: str) -> Exception:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def _extend_shape(self, sample_shape: ShapeLike) -> Shape:
        return (*as_shape(sample_shape), *self._batch_shape, *self._event_shape)

    def _for_each(self, x: Tensor, *others: "Distribution") -> Tensor:
        """A result that some parameters have no part in, for the whole batch."""
        shapes = [each._batch_shape for each in (self, *others)]
        return stretched(x, common_shape(sizes(x), *shapes))


def _has_divergence(kind: type) -> bool:
    return kind is not Distribution and "_divergence" in vars(kind)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q), for two of one family or a pair of classes given to `register_kl`."""
    if not (isinstance(p, Distribution) and isinstance(q, Distribution)):
        kinds = f"{type(p).__name__} and {type(q).__name__}"
        raise TypeError(f"kl_divergence takes two distributions, not {kinds}")
    registered = p._registered
    for first, second in itertools.product(type(p).__mro__, type(q).__mro__):
        if (first, second) in registered:
            result: Tensor = call_user(registered[first, second], p, q)
            return result
        if first is second and _has_divergence(first):
            return p.kl_divergence(q)
    names = f"{type(p).__name__}, {type(q).__name__}"
    raise NotImplementedError(
        f"kl_divergence({names}) is not known: add it by register_kl({names})"
    )


def register_kl(cls_p: type, cls_q: type) -> Callable[[Divergence], Divergence]:
    """Decorate a function of `(p, q)`, for `kl_divergence` to use on these classes."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise TypeError("register_kl takes two subclasses of Distribution")

    def register(function: Divergence) -> Divergence:
        Distribution._registered[cls_p, cls_q] = function
        return function

    return register
