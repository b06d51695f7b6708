"""Stack-allocated arrays and flat views, which let the loops of a kernel vectorise.

A stack array needs no heap allocation, and LLVM knows its shape and that it is not aliased.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, cast

from numba import config, njit, types
from numba.core.cgutils import raw_memcpy, unpack_tuple
from numba.extending import intrinsic
from numpy.typing import NDArray

_CACHE_LINE_BYTES = 64  # Also the alignment of the widest SIMD register.
_BOUNDS_CHECKED = bool(config.BOUNDSCHECK)


def _build_array(context: Any, builder: Any, array_type: Any, data: Any, dimensions: Any) -> Any:
    """Emit a contiguous array structure of `dimensions` at the pointer `data`, with no reference count."""
    item_size = context.get_constant(
        types.intp, context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    )
    strides = [reduce(builder.mul, dimensions[axis + 1 :], item_size) for axis in range(len(dimensions))]
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array, data=data, shape=dimensions, strides=strides, itemsize=item_size, meminfo=None
    )
    return array._getvalue()


def _type_stack_array(_: Any, shape: Any, dtype: Any) -> Any:
    """Return the signature and code generator of the `allocate_stack_array` intrinsic."""
    array_type = types.Array(dtype.instance_type, len(shape), "C")

    def emit_alloca(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        """Emit an aligned `alloca` and wrap it in an array."""
        item_type = context.get_data_type(array_type.dtype)
        dimensions = unpack_tuple(builder, arguments[0])
        data = builder.alloca(item_type, reduce(builder.mul, dimensions))
        data.align = _CACHE_LINE_BYTES
        return _build_array(context, builder, array_type, data, dimensions)

    return array_type(types.UniTuple(types.intp, len(shape)), dtype), emit_alloca


allocate_stack_array = cast(Callable[[tuple[int, ...], type], NDArray[Any]], intrinsic(_type_stack_array))
"""`np.empty(shape, dtype)` for kernels. Call it outside loops with a constant shape, and never return it."""


def _type_matrix_view(_: Any, array: Any, offset: Any, rows: Any, columns: Any) -> Any:
    """Return the signature and code generator of the `view_as_matrix` intrinsic."""
    matrix_type = array.copy(ndim=2, layout="C")

    def emit_view(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        """Emit an array whose data starts at an offset in the argument's."""
        data = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        return _build_array(context, builder, matrix_type, data, arguments[2:])

    return matrix_type(array, types.intp, types.intp, types.intp), emit_view


view_as_matrix = cast(Callable[[NDArray[Any], int, int, int], NDArray[Any]], intrinsic(_type_matrix_view))
"""`array.ravel()[offset:][: rows * columns].reshape(rows, columns)` for kernels; it compiles far faster."""


def _type_run_copy(_: Any, source: Any, target: Any, count: Any) -> Any:
    """Return the signature and code generator of the `copy_run` intrinsic."""

    def emit_memcpy(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        """Emit a `memcpy` between the data of the two arrays."""
        source_data = context.make_array(source)(context, builder, arguments[0]).data
        target_data = context.make_array(target)(context, builder, arguments[1]).data
        item_size = context.get_abi_sizeof(context.get_data_type(source.dtype))
        raw_memcpy(builder, target_data, source_data, arguments[2], item_size)
        return context.get_dummy_value()

    return types.none(source, target, types.intp), emit_memcpy


copy_run = cast(Callable[[NDArray[Any], NDArray[Any], int], None], intrinsic(_type_run_copy))
"""`target[:count] = source[:count]` for contiguous arrays of one type. A short loop would not vectorise."""


def _type_pixel_pair_load(_: Any, row: Any, index: Any) -> Any:
    """Return the signature and code generator of the `load_pixel_pair` intrinsic."""

    def emit_load(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        """Emit an unaligned 16-bit load."""
        data = context.make_array(row)(context, builder, arguments[0]).data
        words = builder.bitcast(data, context.get_data_type(types.uint16).as_pointer())
        return builder.load(builder.gep(words, [arguments[1]], inbounds=True), align=1)

    return types.uint16(row, types.intp), emit_load


load_pixel_pair = cast(Callable[[NDArray[Any], int], int], intrinsic(_type_pixel_pair_load))
"""`row.view(np.uint16)[index]` for kernels, where the contiguous uint8 `row` may start at an odd address."""


def _get_flat_view(array: NDArray[Any]) -> Any:
    """Return a 1-D view of the contiguous `array`. `flat` beats `reshape` but skips bounds checks."""
    return array.reshape(-1) if _BOUNDS_CHECKED else array.flat


get_flat_view = cast(Callable[[NDArray[Any]], NDArray[Any]], njit(inline="always")(_get_flat_view))
