import numpy as np

import pydslash as ds
from pydslash.kernels.buffer import Records
from pydslash.kernels.device import Domain
from pydslash.kernels.trace import argument, constant, loop, repeat


def test_each_lane_repeats_for_itself_and_a_loop_may_be_empty(device):
    def kernel(item, out, numbers, count):
        def halve(index, state):
            return [state[0] * 0.5, index.to("f64")], state[0] > 2

        def fibonacci(_, state):
            return [state[1], state[0] + state[1]]

        x, zero = numbers.load(item.site), constant(0, "f64")
        out.store(item.site, [*repeat(halve, [x, zero]), loop(count, fibonacci, [x, x])[0]])

    device, x = ds.Lattice((2, 2, 2, 2), device).device, np.array([[1, 40, 3, 1e6], [9, 2, 1, 5]])
    numbers = device.table(x, Records("f64", lanes=4))
    out = device.table(np.zeros((2, 3, 4)), Records("f64", 3, 4))
    turns = np.maximum(1, np.ceil(np.log2(x)))
    for count, factor in ((0, 1), (5, 8)):
        device.bind(kernel, Domain(range(2), sources=4), out, numbers, argument(count)).run()
        expected = np.stack([x / 2**turns, turns - 1, x * factor], axis=1)
        assert np.array_equal(device.download(out.array), expected)
