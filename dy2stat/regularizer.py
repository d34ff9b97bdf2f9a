"""Weight decay, for an optimizer's `weight_decay` or a `ParamAttr`'s `regularizer`."""

from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Operand

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """A penalty on a parameter, whose gradient is added to that of the loss."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    def __call__(self, param: Operand, grad: Operand) -> Operand:
        """`grad` plus the penalty's gradient."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(coeff={self._coeff})"


class L1Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(abs(w))`."""

    def __call__(self, param: Operand, grad: Operand) -> Operand:
        return grad + self._coeff * prim.sign(param)


class L2Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(w ** 2) / 2`."""

    def __call__(self, param: Operand, grad: Operand) -> Operand:
        return grad + self._coeff * param
