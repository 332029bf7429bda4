"""Giving a kernel an entry point that splits its batch over a team of OpenMP threads.

The threads never run Python, so a kernel of some tens of microseconds already gains from them. The entry point is
``entry(fork, start, stop, length, arguments)``. It runs the kernel on items ``start`` to ``stop``, ``length`` at a
time, on the team that the C function at the address ``fork`` starts, or alone if that is 0. It returns False if
any run of the kernel did.
"""

from collections.abc import Callable, Collection
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spdtorch.linalg.cpu import simd

_I32, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
_WORKER = ir.FunctionType(ir.VoidType(), [_BYTES])
_FORK = ir.FunctionType(ir.VoidType(), [_WORKER.as_pointer(), _BYTES, _I32, _I32])  # GOMP_parallel
_NEXT, _STOP, _LENGTH, _ARGUMENTS, _OUTCOME = range(5)  # the fields of a job, which all threads share
_REFUSED, _RAISED = 1, 2  # the bits of its outcome


def _part(context: Any, builder: Any, kind: Any, value: Any, first: Any, count: Any) -> Any:
    """Return ``array[first : first + count]``. An array of one item, or none, serves every part as it is."""
    array = context.make_array(kind)(context, builder, value)
    length, *others = cgutils.unpack_tuple(builder, array.shape)
    with builder.if_then(builder.icmp_signed(">", length, length.type(1))):
        offset = builder.mul(first, builder.extract_value(array.strides, 0))
        array.data = cgutils.pointer_add(builder, array.data, offset)
        array.shape = cgutils.pack_array(builder, [count, *others])
        array.nitems = builder.mul(builder.sdiv(array.nitems, length), count)
    return array._getvalue()


def _worker(context: Any, module: Any, kernel: Any, batched: Collection[int], job_type: Any) -> Any:
    """Return the function that each thread runs: it claims parts of the batch until none is left."""
    worker = ir.Function(module, _WORKER, module.get_unique_name("worker"))
    worker.linkage = "internal"
    start, claim, run, done = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(start)
    job = builder.bitcast(worker.args[0], job_type.as_pointer())
    fields = [cgutils.gep_inbounds(builder, job, 0, field) for field in range(5)]
    stop, length, arguments = (builder.load(fields[field]) for field in (_STOP, _LENGTH, _ARGUMENTS))
    builder.branch(claim)

    builder.position_at_end(claim)
    first = builder.atomic_rmw("add", fields[_NEXT], length, "monotonic")
    left = builder.sub(stop, first)
    builder.cbranch(builder.icmp_signed(">", left, left.type(0)), run, done)

    builder.position_at_end(run)
    count = builder.select(builder.icmp_signed("<", left, length), left, length)
    values = cgutils.unpack_tuple(builder, arguments)
    for i in batched:
        values[i] = _part(context, builder, kernel.signature.args[i], values[i], first, count)
    status, result = context.call_internal_no_propagate(builder, kernel.fndesc, kernel.signature, values)
    passed = result if kernel.signature.return_type == types.boolean else cgutils.true_bit
    outcome = builder.select(status.is_error, _I32(_RAISED), builder.select(passed, _I32(0), _I32(_REFUSED)))
    builder.atomic_rmw("or", fields[_OUTCOME], outcome, "monotonic")
    builder.branch(claim)

    builder.position_at_end(done)
    builder.ret_void()
    return worker


def entry_point(function: Callable[..., Any], batched: Collection[int]) -> Callable[..., bool]:
    """Return the entry point, still to be compiled, of a kernel whose arguments at ``batched`` hold the batch."""

    @intrinsic
    def run(typing: Any, fork: Any, start: Any, stop: Any, length: Any, arguments: Any) -> Any:
        routine = simd.routine(function)
        routine.compile(tuple(arguments))
        (kernel,) = routine.overloads.values()

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([kernel.library])
            fields = cgutils.make_anonymous_struct(builder, [*args[1:], _I32(0)])
            job = cgutils.alloca_once_value(builder, fields)
            worker = _worker(context, builder.module, kernel, batched, fields.type)
            with builder.if_else(cgutils.is_null(builder, args[0])) as (alone, together):
                with alone:
                    builder.call(worker, [builder.bitcast(job, _BYTES)])
                with together:  # with no count of threads and no flags, the team is the one that torch uses
                    operands = [worker, builder.bitcast(job, _BYTES), _I32(0), _I32(0)]
                    builder.call(builder.inttoptr(args[0], _FORK.as_pointer()), operands)
            return builder.load(cgutils.gep_inbounds(builder, job, 0, _OUTCOME))

        return types.int32(fork, start, stop, length, arguments), emit

    def entry(fork: int, start: int, stop: int, length: int, arguments: tuple[Any, ...]) -> bool:
        outcome = run(fork, start, stop, length, arguments)
        if outcome & _RAISED:  # allocating its workspace is all that a kernel can fail at
            raise MemoryError("a kernel could not allocate its workspace")
        return outcome == 0

    entry.__qualname__ = f"{function.__name__}_entry"  # machine code is linked by name
    return entry
