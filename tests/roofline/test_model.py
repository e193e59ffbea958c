import pytest

import pydslash as ds


def test_the_intensities_without_and_with_perfect_reuse():
    assert round(ds.arithmetic_intensity("single", 18, 1, reuse=0, streaming=False), 2) == 0.86
    assert round(ds.arithmetic_intensity("single", 18, 1, reuse=7, streaming=True), 2) == 1.72


def test_compression_sharing_and_16_bit_storage_cut_the_traffic():
    assert ds.arithmetic_intensity("double", 12, 4) == 1320 / (8 * 96 / 4 + 2 * 192)
    assert ds.arithmetic_intensity("half", 12) == 1320 / (8 * 24 + 2 * 52)
    with pytest.raises(ds.InputError, match="reuse"):
        ds.arithmetic_intensity(reuse=8)
