"""Layers, and what they are built and trained with."""

from dy2stat.nn import functional, initializer
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import Parameter
from dy2stat.nn._clip import ClipGradByValue, ClipGradByNorm, ClipGradByGlobalNorm
from dy2stat.nn._layers.containers import LayerList, ParameterList, Sequential, LayerDict
from dy2stat.nn._layers.activations import ReLU, ReLU6, LeakyReLU, ELU, CELU, SELU, GELU, Tanh, Sigmoid, LogSigmoid, Silu, Swish, Mish, Softplus, Softsign, Tanhshrink, Hardtanh, Hardsigmoid, Hardswish, GLU, Softmax, LogSoftmax, PReLU
from dy2stat.nn._layers.linear import Identity, Linear, Bilinear, Embedding

__all__ = ['Bilinear', 'CELU', 'ClipGradByGlobalNorm', 'ClipGradByNorm', 'ClipGradByValue', 'ELU', 'Embedding', 'GELU', 'GLU', 'Hardsigmoid', 'Hardswish', 'Hardtanh', 'Identity', 'Layer', 'LayerDict', 'LayerList', 'LeakyReLU', 'Linear', 'LogSigmoid', 'LogSoftmax', 'Mish', 'PReLU', 'Parameter', 'ParameterList', 'ReLU', 'ReLU6', 'SELU', 'Sequential', 'Sigmoid', 'Silu', 'Softmax', 'Softplus', 'Softsign', 'Swish', 'Tanh', 'Tanhshrink', 'functional', 'initializer']
