import re
import sys

import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels import llvm_source
from pydslash.kernels.buffer import Records
from pydslash.kernels.cpu import Cpu, optimised, target_machine
from pydslash.kernels.device import Domain
from pydslash.kernels.functions import log, unit_circle
from tests.commands import output


class Recording(Cpu):
    def compile(self, trace, key):
        if (program := trace()).name == "stencil":
            self.last = program
        return super().compile(trace, key)


def traced_dslash(bits=256, precision="single", count=1, **options):
    device = Recording(1, bits)
    device.few_registers = False
    gauge = ds.Gauge.unit(ds.Lattice((4, 4, 4, 4), device))
    ds.Wilson(gauge, mass=0, precision=precision, **options).dslash(
        ds.Spinor.zeros(gauge.lattice, count, precision)
    )
    return device.last


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "bits", "floats", "integers"),
    [
        (
            "x86_64-unknown-linux-gnu",
            "skylake-avx512",
            "sse2 avx512bw",
            512,
            "zmm",
            "pmulhrsw.*zmm",
        ),
        ("x86_64-unknown-linux-gnu", "haswell", "sse2 avx2", 256, "ymm", "pmulhrsw.*ymm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "neon", 128, r"\.4s", r"sqrdm.*\.8h"),
    ],
)
def test_the_stencil_compiles_to_each_targets_vector_products(
    triple, cpu, features, bits, floats, integers
):
    machine = target_machine(triple, cpu, "")
    target = llvm_source.Target(frozenset(features.split()), bits, bits)
    for precision, pattern in (("single", f"(madd|msub|fmla|fmls).*{floats}"), ("fixed", integers)):
        source = llvm_source.emit(traced_dslash(bits, precision, 4), target)
        assert len(re.findall(pattern, machine.emit_assembly(optimised(source, machine)))) >= 528


def test_kernels_stay_within_reach_of_their_constants_beside_large_arrays():
    script = """if True:
        import numpy as np, pydslash as ds
        from pydslash.kernels.buffer import Records
        from pydslash.kernels.device import Domain
        def kernel(item, out, n):
            out.store(item.site, [item.lane.to("f32") * 1.5 + n])
        device, held = ds.Lattice((2, 2, 2, 2)).device, []
        out = device.allocate(1, Records("f32", 1, 4))
        for n in range(300):
            held += [np.empty(3 << 30, "u1")] * (n % 150 == 0)
            device.bind(kernel, Domain(range(1), sublattices=4), out, n).run()
            assert out.array[2] == n + 3
    """
    output(sys.executable, "-c", script)


def test_the_traced_operations_account_for_the_1320_flop():
    operations = traced_dslash(boundary=(1, 1, 1, 1), compression=18).operations
    arithmetic = [op for op in operations if op.result is not None and op.result.type == "f32"]
    flops = sum({"add": 1, "sub": 1, "mul": 1, "fma": 2}.get(op.name, 0) for op in arithmetic)
    halvings = sum(op.name == "fma" and op.operands[0].number == 0.5 for op in arithmetic)
    # The change of basis adds 48 halvings and their additions, which ride on multiply-adds.
    assert (halvings, flops - 2 * halvings) == (48, 1320)


def test_elementary_functions_are_accurate(device):
    def kernel(item, out, x):
        turned = unit_circle(x.load(item.site))
        out.store(item.site, [log(x.load(item.site)), turned.re, turned.im])

    device, x = ds.Lattice((2, 2, 2, 2), device).device, np.r_[np.linspace(0, 1, 997)[1:], 1e-300]
    out = device.table(np.zeros((len(x), 3)), Records("f64", 3))
    device.bind(kernel, Domain(range(len(x))), out, device.table(x, Records("f64"))).run()
    expected = np.array([np.log(x), np.cos(2 * np.pi * x), np.sin(2 * np.pi * x)]).T
    assert np.allclose(device.download(out.array), expected, rtol=4e-16, atol=1e-15)


def test_the_thread_count_does_not_change_a_bit():
    def solution(threads):
        gauge = ds.Gauge.random(ds.Lattice((8, 4, 4, 8), Cpu(threads)))
        return ds.solve(
            ds.Wilson(gauge, kappa=0.2), ds.Spinor.noise(gauge.lattice, 12)
        ).x.to_array()

    assert np.array_equal(solution(1), solution(3))
