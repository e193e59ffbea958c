"""The shim catches what a GPU would punish."""

import numpy as np
import pytest

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.device import Domain
from pydslash.kernels.trace import argument
from tests import cuda_shim

PAIRS = Records("f64", 2)


def _moved(item, out, source, step):
    out.store(item.site, [source.load(item.site + step, part) for part in (0, 1)])


@pytest.mark.parametrize(
    ("same", "offset", "step", "fault"),
    [(False, 0, 2, "out of bounds"), (False, 1, 0, "misaligned"), (True, 0, 1, "a race")],
)
def test_bad_accesses_are_reported(shim, same, offset, step, fault):
    source = Buffer(shim.upload(np.arange(202.0))[offset:], PAIRS)
    out = source if same else shim.allocate(100, PAIRS)
    shim.bind(_moved, Domain(range(100)), out, source, argument(step)).run()
    with pytest.raises(cuda_shim.KernelError, match=fault):
        shim.synchronize()


def test_freed_memory_is_reused_and_may_not_be_launched_on(shim):
    source, out = shim.allocate(100, PAIRS), shim.allocate(100, PAIRS)
    launch, address = (
        shim.bind(_moved, Domain(range(100)), out, source, argument(0)),
        source.address,
    )
    del source, launch.keep
    with pytest.raises(cuda_shim.KernelError, match="not live"):
        launch.run()
    assert shim.allocate(100, PAIRS).address == address


def test_numpy_cannot_touch_a_device_array(shim):
    array = shim.upload(np.ones(3))
    for use in (np.asarray, np.sqrt, np.concatenate, memoryview, lambda x: x + np.ones(3)):
        with pytest.raises(TypeError):
            use(array)


def test_a_copy_from_pinned_memory_completes_late(shim):
    host, target = shim.pinned(3, np.dtype(float)), shim.empty(3, np.dtype(float))
    host[:] = 1
    target.set(host)
    host[:] = 2
    assert target.get().tolist() == [2, 2, 2]
