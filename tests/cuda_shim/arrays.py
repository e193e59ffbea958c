"""Device arrays, with as much of CuPy's interface as pydslash uses."""

import ctypes
import operator
from types import SimpleNamespace

import numpy as np

from tests.cuda_shim import memory, stream
from tests.cuda_shim.stream import counts

_ATTRIBUTES = {"shape", "dtype", "size", "ndim", "nbytes", "itemsize", "flags", "strides"}
_METHODS = {"reshape", "ravel", "swapaxes", "transpose", "view", "astype", "copy", "conj"}
_METHODS |= {"sum", "max", "min", "any", "all"}


def _values(operand):
    if isinstance(operand, np.ndarray) and operand.ndim:
        raise TypeError("a host array was mixed with a device array")
    return operand._values if isinstance(operand, ndarray) else operand


def _apply(function, array, *others):
    """A view at once, or a new array that is filled when its turn comes."""
    operands = array._values, *map(_values, others)

    def result():
        with np.errstate(all="ignore"):
            return np.asarray(function(*operands))

    early = result()
    if np.may_share_memory(early, array._values):
        return ndarray(early, array._claim)
    out = empty(early.shape, early.dtype)
    values = out._values
    stream.enqueue(lambda: np.copyto(values, result()))
    return out


class ndarray:  # noqa: N801
    __array_ufunc__ = None

    def __init__(self, values, claim):
        self._values, self._claim = values, claim

    def __array__(self, *_, **__):
        raise TypeError("NumPy was given a device array")

    def __getattr__(self, name):
        if name in _ATTRIBUTES:
            return getattr(self._values, name)
        if name in ("real", "imag", "T"):
            return _apply(operator.attrgetter(name), self)
        if name in _METHODS:
            return lambda *a, **k: _apply(operator.methodcaller(name, *a, **k), self)
        raise AttributeError(name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return _apply(operator.itemgetter(index), self)

    def __setitem__(self, index, value):
        target, source = self._values, _values(value)
        stream.enqueue(lambda: target.__setitem__(index, source))

    def fill(self, value):
        self[...] = value

    def get(self, out=None):
        stream.wait()
        counts.downloaded += self.nbytes
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert out.flags.c_contiguous and (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._values
        return out

    def set(self, source):
        """As in CUDA, pinned memory is read only when the copy's turn comes."""
        assert self.flags.c_contiguous and (source.shape, source.dtype) == (self.shape, self.dtype)
        counts.uploads += 1
        if memory.PINNED.extent(source.ctypes.data):
            late = memory.at(source.ctypes.data, source.nbytes).view(self.dtype).reshape(self.shape)
        else:
            late = source.copy()
        self[...] = ndarray(late, None)

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())


def _add_operator(name):
    function = getattr(operator, name)

    def in_place(self, other):
        self[...] = _apply(function, self, other)
        return self

    setattr(ndarray, f"__{name}__", lambda self, *other: _apply(function, self, *other))
    setattr(ndarray, f"__r{name}__", lambda self, x: _apply(lambda a, b: function(b, a), self, x))
    setattr(ndarray, f"__i{name}__", in_place)


for _name in ("add", "sub", "mul", "truediv", "neg", "abs"):
    _add_operator(_name)


def empty(shape, dtype=float):
    """Filled with NaN, as far from a harmless zero as unused memory can be."""
    counts.allocations += 1
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    claim = memory.DEVICE.allocate(size)
    raw = memory.at(ctypes.addressof(claim), size)
    stream.enqueue(lambda: raw.fill(255))
    return ndarray(raw.view(dtype).reshape(shape), claim)


def zeros(shape, dtype=float):
    array = empty(shape, dtype)
    array.fill(0)
    return array


def empty_like(array):
    return empty(array.shape, array.dtype)


def asarray(array):
    """Like CuPy, this goes through the pool of pinned memory, and does not wait."""
    if isinstance(array, ndarray):
        return array
    array = np.asarray(array)
    staged = np.frombuffer(memory.PINNED.allocate(array.nbytes), array.dtype).reshape(array.shape)
    staged[...] = array
    result = empty_like(array)
    result.set(staged)
    stream.enqueue(lambda: staged)
    return result


def ascontiguousarray(array):
    return _apply(np.ascontiguousarray, array)
