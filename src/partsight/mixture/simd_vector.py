"""A SIMD vector of four doubles for kernels, because numba does not vectorise loops this short."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

LANE_COUNT = 4  # One AVX2 register. Wider vectors waste lanes on few components, and overflow the L1 cache.
_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)


class _SimdVectorType(types.Type):  # type: ignore[misc]
    """The numba type of a vector of `LANE_COUNT` doubles."""

    pass


_vector_type = _SimdVectorType("SimdVector")


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """The data model that represents `_SimdVectorType` as an LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def allocate_aligned(*shape: int) -> NDArray[np.float64]:
    """Return an uninitialised, aligned array of `shape`; a vector that spans two cache lines is slower."""
    size = math.prod(shape)
    buffer = np.empty(size + LANE_COUNT)
    start = -(buffer.ctypes.data // buffer.itemsize) % LANE_COUNT
    return buffer[start : start + size].reshape(shape)


def allocate_aligned_zeros(*shape: int) -> NDArray[np.float64]:
    """Return aligned zeros of `shape`."""
    array = allocate_aligned(*shape)
    array.fill(0)
    return array


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit the LLVM pointer to vector number `index` of the contiguous `array`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@intrinsic  # type: ignore[untyped-decorator]
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load vector number `index` from the contiguous float64 `array`, in a kernel."""

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit the LLVM load instruction."""
        return builder.load(_emit_vector_pointer(context, builder, signature.args[0], *arguments), align=8)

    return _vector_type(array, types.intp), emit_load


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store `value` as vector number `index` of the contiguous float64 `array`, in a kernel."""

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        """Emit the LLVM store instruction."""
        builder.store(
            arguments[2], _emit_vector_pointer(context, builder, signature.args[0], *arguments[:2]), align=8
        )

    return types.void(array, types.intp, _vector_type), emit_store


@intrinsic  # type: ignore[untyped-decorator]
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane, in a kernel."""

    def emit_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit one LLVM insertion for each lane."""
        vector = _VECTOR(None)
        for lane in range(LANE_COUNT):
            vector = builder.insert_element(vector, arguments[0], ir.IntType(32)(lane))
        return vector

    return _vector_type(types.float64), emit_broadcast


@intrinsic  # type: ignore[untyped-decorator]
def get_lane(_: Any, vector: Any, lane: Any) -> Any:
    """Return the double in `lane` of `vector`, in a kernel."""
    return types.float64(vector, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


def _define_lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Return a kernel function of two vectors, whose LLVM code `emit(builder, left, right)` emits."""
    return intrinsic(
        lambda _, left, right: (
            _vector_type(left, right),
            lambda _, builder, __, operands: emit(builder, *operands),
        )
    )


add_vectors = _define_lanewise(ir.IRBuilder.fadd)
multiply_vectors = _define_lanewise(ir.IRBuilder.fmul)
select_maxima = _define_lanewise(
    lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right)
)
