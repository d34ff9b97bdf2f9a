"""The computations behind the layers, as functions."""

from dy2stat._ops import tanh
from dy2stat.nn.functional._convolution import conv1d, conv2d, conv1d_transpose, conv2d_transpose
from dy2stat.nn.functional._normalization import batch_norm, instance_norm, group_norm, layer_norm, normalize, cosine_similarity
from dy2stat.nn.functional._losses import mse_loss, l1_loss, smooth_l1_loss, binary_cross_entropy, binary_cross_entropy_with_logits, kl_div, nll_loss, cross_entropy
from dy2stat.nn.functional._linear import linear, bilinear, embedding, one_hot
from dy2stat.nn.functional._resampling import interpolate, pixel_shuffle
from dy2stat.nn.functional._pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d, adaptive_avg_pool1d, adaptive_avg_pool2d
from dy2stat.nn.functional._activations import relu, leaky_relu, prelu, hardtanh, relu6, hardsigmoid, hardswish, elu, celu, selu, sigmoid, log_sigmoid, silu, swish, gelu, softplus, mish, softsign, tanhshrink, glu, softmax, log_softmax
from dy2stat.nn.functional._dropout import dropout, dropout2d
from dy2stat.nn.functional._padding import pad

__all__ = ['adaptive_avg_pool1d', 'adaptive_avg_pool2d', 'avg_pool1d', 'avg_pool2d', 'batch_norm', 'bilinear', 'binary_cross_entropy', 'binary_cross_entropy_with_logits', 'celu', 'conv1d', 'conv1d_transpose', 'conv2d', 'conv2d_transpose', 'cosine_similarity', 'cross_entropy', 'dropout', 'dropout2d', 'elu', 'embedding', 'gelu', 'glu', 'group_norm', 'hardsigmoid', 'hardswish', 'hardtanh', 'instance_norm', 'interpolate', 'kl_div', 'l1_loss', 'layer_norm', 'leaky_relu', 'linear', 'log_sigmoid', 'log_softmax', 'max_pool1d', 'max_pool2d', 'mish', 'mse_loss', 'nll_loss', 'normalize', 'one_hot', 'pad', 'pixel_shuffle', 'prelu', 'relu', 'relu6', 'selu', 'sigmoid', 'silu', 'smooth_l1_loss', 'softmax', 'softplus', 'softsign', 'swish', 'tanh', 'tanhshrink']
