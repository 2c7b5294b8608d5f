"""SIMD intrinsics for Numba kernels: vectors of float32 lanes, alone or in groups of eight.

Numba's auto-vectorizer does not keep accumulators in registers across loops whose lengths are known
only at run time. A group is eight independent vectors, which hides the latency of a fused
multiply-add. Arithmetic accepts both, and broadcasts a vector across a group.

Loads and stores take flat offsets into a C-contiguous array and check no bounds. A uint16 array
holds bfloat16 bits, for which NumPy has no dtype.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from tellapart.backends.cpu.kernels.codegen import (
    FLOATS,
    GROUP_SIZE,
    GROUP_TYPE,
    INT32,
    LANES,
    ROUNDING_OFFSET,
    VECTOR_TYPE,
    WORDS,
    build_elementwise,
    call_intrinsic,
    emit_bfloat16_fma,
    emit_broadcasts,
    emit_fma,
    emit_int16_fma,
    emit_load,
    emit_round,
    emit_splat,
    emit_store,
    get_element_pointer,
    get_group_pointers,
    splat_float,
    splat_int,
)

# A Chebyshev approximation of `2 ** x` from -0.5 to 0.5, highest degree first.
_EXP2_COEFFICIENTS = (
    0.00133908634,
    0.00967603192,
    0.0555035711,
    0.240221075,
    0.693147188,
    1.00000008,
)


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    """Load the vector that starts at `offset`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, array, get_element_pointer(context, builder, array, *args))

    return VECTOR_TYPE(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store a vector at `offset`, rounded to nearest if the array is bfloat16 or int16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_store(builder, array, get_element_pointer(context, builder, array, *args[:2]), args[2])
        return context.get_dummy_value()

    return types.none(array, types.intp, VECTOR_TYPE), generate


@intrinsic
def load_offset(typing_context: Any, table: Any, index: Any) -> Any:
    """Return `table[index]`, without Numba's handling of negative indices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(get_element_pointer(context, builder, table, *args))

    return types.intp(table, types.intp), generate


@intrinsic
def load_offsets(typing_context: Any, table: Any, start_index: Any) -> Any:
    """Load eight offsets from `table[start_index:]`, for the functions that address a group."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = get_element_pointer(context, builder, table, *args)
        offsets = [builder.load(builder.gep(start, [INT32(i)])) for i in range(GROUP_SIZE)]
        return cgutils.pack_array(builder, offsets)

    return types.UniTuple(types.intp, GROUP_SIZE)(table, types.intp), generate


@intrinsic
def load_group(typing_context: Any, array: Any, offset: Any, offsets: Any) -> Any:
    """Load a vector from `offset` plus each of `offsets`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = get_group_pointers(context, builder, signature, args)
        return cgutils.pack_array(
            builder, [emit_load(builder, array, address) for address in addresses]
        )

    return GROUP_TYPE(array, types.intp, offsets), generate


@intrinsic
def broadcast_group(typing_context: Any, array: Any, offset: Any, offsets: Any) -> Any:
    """Load eight scalars, and broadcast each to all lanes of its vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, emit_broadcasts(context, builder, signature, args))

    return GROUP_TYPE(array, types.intp, offsets), generate


@intrinsic
def store_group(typing_context: Any, array: Any, offset: Any, offsets: Any, group: Any) -> Any:
    """Store a group in order, so that the later of two vectors with one offset remains."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for i, address in enumerate(get_group_pointers(context, builder, signature, args)):
            emit_store(builder, array, address, builder.extract_value(args[3], i))
        return context.get_dummy_value()

    return types.none(array, types.intp, offsets, GROUP_TYPE), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch into the L2 cache. An out-of-bounds offset has no effect."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(
            get_element_pointer(context, builder, array, *args), cgutils.voidptr_t
        )
        call_intrinsic(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1)
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    """Broadcast a scalar to all lanes."""
    return VECTOR_TYPE(types.float32), lambda context, builder, _, args: emit_splat(
        builder, args[0]
    )


@intrinsic
def get_lane_indices(typing_context: Any) -> Any:
    return VECTOR_TYPE(), lambda *_: ir.Constant(FLOATS, [float(lane) for lane in range(LANES)])


@intrinsic
def splat_vector(typing_context: Any, value: Any) -> Any:
    """Repeat a vector across a group."""
    return GROUP_TYPE(VECTOR_TYPE), lambda _, builder, __, args: cgutils.pack_array(
        builder, args * GROUP_SIZE
    )


@intrinsic
def fma(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`."""
    return build_elementwise(emit_fma, left, right, addend)


@intrinsic
def pack_int16_pairs(typing_context: Any, low: Any, high: Any) -> Any:
    """Round two vectors to int16, and return them as the two halves of each lane's bits."""

    def emit(builder: Any, low: Any, high: Any) -> Any:
        low_bits = builder.and_(emit_round(builder, low), splat_int(0xFFFF))
        high_bits = builder.shl(emit_round(builder, high), splat_int(16))
        return builder.bitcast(builder.or_(low_bits, high_bits), FLOATS)

    return build_elementwise(emit, low, high)


@intrinsic
def convert_int32(typing_context: Any, value: Any) -> Any:
    """Convert lanes that hold int32 bits to float32."""

    def emit(builder: Any, lanes: Any) -> Any:
        return builder.sitofp(builder.bitcast(lanes, WORDS), FLOATS)

    return build_elementwise(emit, value)


@intrinsic
def sqrt(typing_context: Any, value: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        return call_intrinsic(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, lanes)

    return build_elementwise(emit, value)


@intrinsic
def exp2(typing_context: Any, value: Any) -> Any:
    """Return `2 ** value` to a relative error of 3e-7, for `value` from -126 to 126."""

    def emit(builder: Any, lanes: Any) -> Any:
        rounded = emit_round(builder, lanes)
        integer = builder.fsub(builder.bitcast(rounded, FLOATS), splat_float(ROUNDING_OFFSET))
        fraction = builder.fsub(lanes, integer)
        power = splat_float(_EXP2_COEFFICIENTS[0])
        for coefficient in _EXP2_COEFFICIENTS[1:]:
            power = emit_fma(builder, power, fraction, splat_float(coefficient))
        exponent_bits = builder.shl(builder.add(rounded, splat_int(127)), splat_int(23))
        return builder.fmul(power, builder.bitcast(exponent_bits, FLOATS))

    return build_elementwise(emit, value)


@intrinsic
def sum_lanes(typing_context: Any, value: Any) -> Any:
    """Return the sum of a vector's lanes, added pairwise in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        for bit in reversed(range(LANES.bit_length() - 1)):
            swap = ir.Constant(WORDS, [lane ^ (1 << bit) for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, swap))
        return builder.extract_element(total, INT32(0))

    return types.float32(VECTOR_TYPE), generate


@intrinsic
def broadcast_fma(
    typing_context: Any, array: Any, offset: Any, offsets: Any, weight: Any, addend: Any
) -> Any:
    """Return `broadcast_group(array, offset, offsets) * weight + addend`.

    For a bfloat16 or int16 array, each lane multiplies a pair of values with a pair of weights.
    """
    emitters = {types.uint16: emit_bfloat16_fma, types.int16: emit_int16_fma}
    _, generate_fma = build_elementwise(
        emitters.get(array.dtype, emit_fma), GROUP_TYPE, weight, GROUP_TYPE
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalars = cgutils.pack_array(builder, emit_broadcasts(context, builder, signature, args))
        return generate_fma(context, builder, signature, [scalars, *args[3:]])

    return GROUP_TYPE(array, types.intp, offsets, weight, GROUP_TYPE), generate


@intrinsic
def accumulate_dot(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return the vector `addend` plus the eight products of two groups."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = list(zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[:2]), strict=True))
        chains = [args[2], builder.fmul(*pairs[0])]  # Two chains halve the latency.
        for i, pair in enumerate(pairs[1:]):
            chains[i % 2] = emit_fma(builder, *pair, chains[i % 2])
        return builder.fadd(*chains)

    return VECTOR_TYPE(GROUP_TYPE, GROUP_TYPE, VECTOR_TYPE), generate


@intrinsic
def select_less(typing_context: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in lanes where `left < right`, and `if_false` elsewhere or for NaN."""

    def emit(builder: Any, *args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return build_elementwise(emit, left, right, if_true, if_false)


def _overload_operators(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        return build_elementwise(
            lambda builder, *args: getattr(builder, instruction)(*args), left, right
        )

    def select_implementation(left: Any, right: Any) -> Any:
        is_supported = {left, right} <= {VECTOR_TYPE, GROUP_TYPE}
        return (lambda left, right: apply(left, right)) if is_supported else None

    for function in operators:
        overload(function, strict=False)(select_implementation)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fdiv", operator.truediv)
_overload_operators("fsub", operator.sub)
_overload_operators("fmul", operator.mul, operator.imul)
