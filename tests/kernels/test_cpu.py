import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels import llvm_source
from pydslash.kernels.buffer import Records
from pydslash.kernels.cpu import Cpu, optimised, target_machine
from pydslash.kernels.device import Domain
from pydslash.kernels.functions import log, unit_circle


class Recording(Cpu):
    def compile(self, program):
        self.last = program
        return super().compile(program)


def traced_dslash(bits=256, **options):
    device = Recording(1, bits)
    device.few_registers = False
    gauge = ds.Gauge.unit(ds.Lattice((4, 4, 4, 4), device))
    ds.Wilson(gauge, mass=0, precision="single", **options).dslash(
        ds.Spinor.zeros(gauge.lattice, 1, "single")
    )
    return device.last


@pytest.mark.parametrize(
    ("triple", "cpu", "bits", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "skylake-avx512", 512, "zmm"),
        ("x86_64-unknown-linux-gnu", "haswell", 256, "ymm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", 128, ".4s"),
    ],
)
def test_the_stencil_compiles_to_each_targets_vector_multiply_adds(triple, cpu, bits, instruction):
    machine = target_machine(triple, cpu, "")
    source = llvm_source.emit(traced_dslash(bits), "x86" in triple, bits)
    lines = machine.emit_assembly(optimised(source, machine)).splitlines()
    fused = [
        line for line in lines if any(name in line for name in ("madd", "msub", "fmla", "fmls"))
    ]
    assert sum(instruction in line for line in fused) >= 528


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
