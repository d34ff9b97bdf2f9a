"""A sparse tensor is dense tensors of places and values, so it needs no primitive of its own."""

from collections.abc import Sequence
from typing import Any, NoReturn

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor, promote
from dy2stat._core.tensor import Shape, Tensor, tensor_method
from dy2stat._ops.arguments import TensorLike, as_axes, check_ndim, fits, invalid, shown
from dy2stat._ops.collisions import counts_at, sums_at
from dy2stat._ops.concat_split import stack
from dy2stat._ops.creation import filled
from dy2stat._ops.extents import Size, product
from dy2stat._ops.rearranging import flattened, permuted, reshaped, swapped_perm, with_axis
from dy2stat.program import primitives as prim
from dy2stat.program.types import BOOL, DType


class SparseTensor:
    """What `sparse_coo_tensor` and `sparse_csr_tensor` make. Values at one place add up."""

    __array_ufunc__ = None  # so that `array @ self` is left to this class
    _is_record = True  # so that a compiled function can return one, or make one in a branch

    def __init__(
        self, places: Sequence[Tensor], values: Tensor, shape: Sequence[Size], is_csr: bool = False
    ) -> None:
        """`places` has an index for each sparse axis. Those of a CSR tensor come row by row."""
        self._places, self._values, self._is_csr = tuple(places), values, is_csr
        # An empty tensor holds the shape, so that a compiled function can leave its sizes free.
        self._outline = filled((*shape, 0), False, BOOL)

    @property
    def shape(self) -> Shape:
        """The shape of the dense tensor."""
        return Shape(self._sizes())

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._sizes())

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def stop_gradient(self) -> bool:
        """The `stop_gradient` of the values. It can be set."""
        return bool(self._values.stop_gradient)

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._values.stop_gradient = stop

    @property
    def grad(self) -> "SparseTensor | None":
        """The gradient of the values, at the same places."""
        grad = self._values.grad
        return None if grad is None else self._with_values(grad)

    def values(self) -> Tensor:
        """The values themselves, not a copy: writing to them changes this tensor."""
        return self._values

    def indices(self) -> Tensor:
        """A copy of the places of the values, as [sparse axes, values]."""
        return stack(self._places)

    def cols(self) -> Tensor:
        """A copy of the column of each value."""
        return apply(prim.copy, self.to_sparse_csr()._places[-1])

    def crows(self) -> Tensor:
        """Where each row starts among the values and where the last ends, matrix after matrix."""
        *leading, _ = self.to_sparse_csr()._places
        *batch, rows, _ = self._sizes()
        slots = _flat([*leading[:-1], leading[-1] + 1], (*batch, rows + 1))
        counts = counts_at(slots, product([*batch, rows + 1]))
        return flattened(reshaped(counts, (*batch, rows + 1)).cumsum(-1))

    def nnz(self) -> Size:
        """The number of values."""
        return sizes(self._values)[0]

    def is_sparse(self) -> bool:
        """True, as it is False for a dense tensor."""
        return True

    def is_sparse_coo(self) -> bool:
        """Whether it was made from coordinates."""
        return not self._is_csr

    def is_sparse_csr(self) -> bool:
        """Whether it was made from compressed rows."""
        return self._is_csr

    def detach(self) -> "SparseTensor":
        """The same tensor, without a gradient."""
        return self._with_values(self._values.detach())

    def to_dense(self) -> Tensor:
        """The same tensor, with its zeros."""
        shape = self._sizes()
        sparse = shape[: len(self._places)]
        return reshaped(sums_at(_flat(self._places, sparse), self._values, product(sparse)), shape)

    def to_sparse_coo(self, sparse_dim: int | None = None) -> "SparseTensor":
        """The same tensor, by coordinates."""
        if sparse_dim not in (None, len(self._places)):
            raise invalid(f"this tensor has {len(self._places)} sparse axes, not {sparse_dim}")
        return SparseTensor(self._places, self._values, self._sizes())

    def to_sparse_csr(self) -> "SparseTensor":
        """The same matrix or batch of matrices, by compressed rows."""
        if self._is_csr:
            return self
        self._check_matrices()
        merged = self.coalesce()
        return SparseTensor(merged._places, merged._values, self._sizes(), is_csr=True)

    def coalesce(self) -> "SparseTensor":
        """The same tensor, with its places in order and none twice."""
        sparse = self._sizes()[: len(self._places)]
        distinct, groups = _flat(self._places, sparse).unique(return_inverse=True)
        values = sums_at(groups, self._values, sizes(distinct)[0])
        return SparseTensor(_unflat(distinct, sparse), values, self._sizes(), self._is_csr)

    def transpose(self, perm: Sequence[int]) -> "SparseTensor":
        """The tensor with its sparse axes in this order."""
        order, count, shape = as_axes(perm, self.ndim), len(self._places), self._sizes()
        if len(order) != self.ndim or order[count:] != tuple(range(count, self.ndim)):
            raise invalid(f"{list(perm)} is not an order of the sparse axes of {shown(shape)}")
        places = [self._places[axis] for axis in order[:count]]
        moved = SparseTensor(places, self._values, [shape[axis] for axis in order])
        return moved.to_sparse_csr() if self._is_csr else moved

    def __matmul__(self, dense: TensorLike) -> Tensor:
        if isinstance(dense, SparseTensor):
            raise invalid("one side must be dense; use to_dense() on the smaller", TypeError)
        self._check_matrices()
        values, dense = promote(self._values, dense)
        *batch, rows, columns = self._sizes()
        shared = batch if dense.ndim > 2 else []
        inner, trailing = sizes(dense)[: len(shared) + 1], sizes(dense)[len(shared) + 1 :]
        if len(trailing) > 1 or not fits(inner, (*shared, columns)):
            raise invalid(f"cannot multiply shapes {shown(self._sizes())} and {shown(dense)}")
        *matrix, row, column = self._places
        sources = _flat([*matrix[: len(shared)], column], inner)
        terms = apply(prim.take, reshaped(dense, (product(inner), *trailing)), sources, axis=0)
        terms = terms * (with_axis(values, 1) if trailing else values)
        sums = sums_at(_flat([*matrix, row], (*batch, rows)), terms, product([*batch, rows]))
        return reshaped(sums, (*batch, rows, *trailing))

    def __rmatmul__(self, dense: TensorLike) -> Tensor:
        self._check_matrices()
        dense, swap = as_tensor(dense), swapped_perm(self.ndim, -1, -2)
        transposed = self.to_sparse_coo().transpose(swap)
        if dense.ndim < 2:
            return transposed @ dense
        if self.ndim == 2 and dense.ndim > 2:
            *leading, width = sizes(dense)
            joined = reshaped(dense, (product(leading), width)) @ self
            return reshaped(joined, (*leading, self._sizes()[1]))
        return permuted(transposed @ permuted(dense, swapped_perm(dense.ndim, -1, -2)), swap)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise invalid("this needs a dense tensor; call to_dense() on the sparse one", TypeError)

    def __repr__(self) -> str:
        layout = "csr" if self._is_csr else "coo"
        return f"SparseTensor({layout}, shape={self.shape}, dtype={self.dtype}, nnz={self.nnz()})"

    def _sizes(self) -> tuple[Size, ...]:
        return sizes(self._outline)[:-1]

    def _with_values(self, values: Tensor) -> "SparseTensor":
        return SparseTensor(self._places, values, self._sizes(), self._is_csr)

    def _check_matrices(self) -> None:
        if self.ndim < 2 or len(self._places) < self.ndim:
            raise invalid(f"needs two or more axes, all sparse, not shape {shown(self._sizes())}")


def _flat(places: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    index = places[0]
    for place, size in zip(places[1:], shape[1:]):
        index = index * size + place
    return index


def _unflat(index: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    if len(shape) == 1:
        return [index]
    return [*_unflat(index // shape[-1], shape[:-1]), index % shape[-1]]


@tensor_method
def to_sparse_coo(x: Tensor, sparse_dim: int | None = None) -> SparseTensor:
    """The nonzero elements, or with `sparse_dim` the nonzero slices along that many axes."""
    shape = sizes(x)
    count = x.ndim if sparse_dim is None else sparse_dim
    if not 1 <= count <= x.ndim:
        raise invalid(f"sparse_dim {count} does not fit shape {shown(x)}")
    slices = reshaped(x, (product(shape[:count]), *shape[count:]))
    is_kept = reshaped(slices != 0, (sizes(slices)[0], product(shape[count:]))).any(1)
    index = apply(prim.nonzero, is_kept)
    return SparseTensor(
        _unflat(index, shape[:count]), apply(prim.take, slices, index, axis=0), shape
    )


@tensor_method
def to_sparse_csr(x: Tensor) -> SparseTensor:
    """The nonzero elements of a matrix or a batch of them, by compressed rows."""
    check_ndim(x, 2)
    nonzero = to_sparse_coo(x)
    return SparseTensor(nonzero._places, nonzero._values, sizes(x), is_csr=True)


@tensor_method
def is_sparse(x: Tensor) -> bool:
    """False, as it is True for a sparse tensor."""
    return False
