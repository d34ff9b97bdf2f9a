"""Layers, and what they are built and trained with."""

from dy2stat.nn import functional, initializer, utils
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import Parameter
from dy2stat.nn._clip import ClipGradByValue, ClipGradByNorm, ClipGradByGlobalNorm
from dy2stat.nn._layers.containers import LayerList, ParameterList, Sequential, LayerDict
from dy2stat.nn._layers.pooling import AvgPool1D, AvgPool2D, MaxPool1D, MaxPool2D, AdaptiveAvgPool1D, AdaptiveAvgPool2D
from dy2stat.nn._layers.activations import ReLU, ReLU6, LeakyReLU, ELU, CELU, SELU, GELU, Tanh, Sigmoid, LogSigmoid, Silu, Swish, Mish, Softplus, Softsign, Tanhshrink, Hardtanh, Hardsigmoid, Hardswish, GLU, Softmax, LogSoftmax, PReLU
from dy2stat.nn._layers.convolution import Conv1D, Conv2D, Conv1DTranspose, Conv2DTranspose
from dy2stat.nn._layers.linear import Identity, Linear, Bilinear, Embedding
from dy2stat.nn._layers.normalization import BatchNorm1D, BatchNorm2D, BatchNorm3D, InstanceNorm1D, InstanceNorm2D, GroupNorm, LayerNorm
from dy2stat.nn._layers.shapes import Flatten, Upsample, PixelShuffle, Pad1D, Pad2D
from dy2stat.nn._layers.dropout import Dropout, Dropout2D
from dy2stat.nn._layers.losses import MSELoss, L1Loss, SmoothL1Loss, CrossEntropyLoss, NLLLoss, BCELoss, BCEWithLogitsLoss, KLDivLoss, CosineSimilarity

__all__ = ['AdaptiveAvgPool1D', 'AdaptiveAvgPool2D', 'AvgPool1D', 'AvgPool2D', 'BCELoss', 'BCEWithLogitsLoss', 'BatchNorm1D', 'BatchNorm2D', 'BatchNorm3D', 'Bilinear', 'CELU', 'ClipGradByGlobalNorm', 'ClipGradByNorm', 'ClipGradByValue', 'Conv1D', 'Conv1DTranspose', 'Conv2D', 'Conv2DTranspose', 'CosineSimilarity', 'CrossEntropyLoss', 'Dropout', 'Dropout2D', 'ELU', 'Embedding', 'Flatten', 'GELU', 'GLU', 'GroupNorm', 'Hardsigmoid', 'Hardswish', 'Hardtanh', 'Identity', 'InstanceNorm1D', 'InstanceNorm2D', 'KLDivLoss', 'L1Loss', 'Layer', 'LayerDict', 'LayerList', 'LayerNorm', 'LeakyReLU', 'Linear', 'LogSigmoid', 'LogSoftmax', 'MSELoss', 'MaxPool1D', 'MaxPool2D', 'Mish', 'NLLLoss', 'PReLU', 'Pad1D', 'Pad2D', 'Parameter', 'ParameterList', 'PixelShuffle', 'ReLU', 'ReLU6', 'SELU', 'Sequential', 'Sigmoid', 'Silu', 'SmoothL1Loss', 'Softmax', 'Softplus', 'Softsign', 'Swish', 'Tanh', 'Tanhshrink', 'Upsample', 'functional', 'initializer', 'utils']
