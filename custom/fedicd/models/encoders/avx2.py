"""Writing small functions in LLVM's language, for vector instructions that numba cannot ask for."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT, Vector = ir.FloatType(), ir.VectorType


@functools.cache
def processor_features() -> frozenset[str]:
    try:
        return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
    except RuntimeError:
        return frozenset()


def may_compile() -> bool:
    """A hardened system may let no program run code that it has written."""
    try:
        binding.check_jit_execution()
    except OSError:
        return False
    return True


class Function(ir.IRBuilder):
    """It takes the addresses of some arrays, then some counts. It checks none of them."""

    def __init__(self, name: str, arrays: int, counts: int) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.PointerType()] * arrays + [I64] * counts)
        super().__init__(ir.Function(ir.Module(), kind, name).append_basic_block())

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        """It runs at least once."""
        before, body = self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(I64(0), before)
        yield index
        following, after = self.add(index, I64(1)), self.append_basic_block()
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, count), body, after)
        self.position_at_end(after)

    def place(self, outer: Any, size: Any, inner: Any) -> Any:
        size, inner = (I64(n) if isinstance(n, int) else n for n in (size, inner))
        return self.add(self.mul(outer, size), inner)

    def at(self, array: Any, kind: Any, index: Any) -> Any:
        return self.gep(array, [I64(index) if isinstance(index, int) else index], source_etype=kind)

    def read(self, array: Any, kind: Any, index: Any) -> Any:
        return self.load(self.at(array, kind, index), typ=kind, align=1)

    def write(self, array: Any, index: Any, value: Any) -> None:
        self.store(value, self.at(array, value.type, index), align=1)

    def pick(self, vector: Any, lanes: list[int]) -> Any:
        return self.shuffle_vector(vector, vector, Vector(I32, len(lanes))(lanes))

    def repeat(self, value: Any, lanes: int) -> Any:
        return self.pick(self.bitcast(value, Vector(value.type, 1)), [0] * lanes)

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        name, kind = f"llvm.{name}", ir.FunctionType(result, [value.type for value in values])
        return self.call(
            self.module.globals.get(name) or ir.Function(self.module, kind, name), values
        )

    def larger(self, first: Any, second: Any) -> Any:
        return self.select(self.fcmp_ordered(">", first, second), first, second)

    def folded(self, vector: Any, join: Callable[[Any, Any], Any]) -> Any:
        while half := vector.type.count // 2:
            vector = join(*(self.pick(vector, [*range(n, n + half)]) for n in (0, half)))
        return self.extract_element(vector, I32(0))

    def compiled(self) -> Callable[..., None]:
        """Ends the function. Other threads run while the result does."""
        self.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_triple(binding.get_process_triple())
        # One fixed instruction set, so that every processor gives the same bits.
        machine = target.create_target_machine(features="+avx2,+fma", jit=True)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self.module)), machine)
        engine.finalize_object()
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.function.args))
        call: Any = kind(engine.get_function_address(self.function.name))
        # The code lasts as long as its engine.
        call.engine = engine
        return call
