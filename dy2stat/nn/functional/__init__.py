"""The computations behind the layers, as functions."""

from dy2stat._ops import tanh
from dy2stat.nn.functional._linear import linear, bilinear, embedding, one_hot
from dy2stat.nn.functional._activations import relu, leaky_relu, prelu, hardtanh, relu6, hardsigmoid, hardswish, elu, celu, selu, sigmoid, log_sigmoid, silu, swish, gelu, softplus, mish, softsign, tanhshrink, glu, softmax, log_softmax

__all__ = ['bilinear', 'celu', 'elu', 'embedding', 'gelu', 'glu', 'hardsigmoid', 'hardswish', 'hardtanh', 'leaky_relu', 'linear', 'log_sigmoid', 'log_softmax', 'mish', 'one_hot', 'prelu', 'relu', 'relu6', 'selu', 'sigmoid', 'silu', 'softmax', 'softplus', 'softsign', 'swish', 'tanh', 'tanhshrink']
