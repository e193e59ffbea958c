"""Gauge files for the tests, written straight from the formats' descriptions."""

import struct
import zlib

import numpy as np

from tests import reference


def by_site(links, dtype, rows=3):
    return np.ascontiguousarray(np.moveaxis(links, 0, 4)[..., :rows, :]).astype(dtype)


def nersc(links, dtype=">c16", rows=3, **changes):
    """A change to None leaves that key out."""
    data = by_site(links, dtype, rows)
    header = {
        "DATATYPE": "4D_SU3_GAUGE" + "_3x3" * (rows == 3),
        **{f"DIMENSION_{mu + 1}": n for mu, n in enumerate(links.shape[4:0:-1])},
        "CHECKSUM": f"{sum(data.view(dtype[0] + 'u4').ravel().tolist()) % 2**32:x}",
        "PLAQUETTE": f"{reference.plaquette(links):.10f}",
        "LINK_TRACE": f"{np.trace(links, axis1=-1, axis2=-2).real.mean() / 3:.10f}",
        "FLOATING_POINT": f"IEEE{4 * data.itemsize}{'BIG' if dtype[0] == '>' else 'LITTLE'}",
    } | changes
    lines = [f"{key} = {value}" for key, value in header.items() if value is not None]
    return "\n".join(["BEGIN_HEADER", *lines, "END_HEADER\n"]).encode() + data.tobytes()


def lime(records):
    return b"".join(
        struct.pack(">IHHQ128s", 0x456789AB, 1, 0, len(payload), name.encode())
        + payload
        + bytes(-len(payload) % 8)
        for name, payload in records.items()
    )


def ildg_records(links, dtype=">c16"):
    data = by_site(links, dtype)
    sums = [0, 0]
    for number, site in enumerate(data.reshape(-1, 36)):
        crc = zlib.crc32(site.tobytes())
        for index, turn in enumerate((number % 29, number % 31)):
            sums[index] ^= (crc << turn | crc >> (32 - turn)) & 0xFFFFFFFF
    extents = "".join(f"<l{a}>{n}</l{a}>" for a, n in zip("xyzt", links.shape[4:0:-1], strict=True))
    return {
        "ildg-format": f"<ildgFormat><precision>{4 * data.itemsize}</precision>{extents}".encode(),
        "ildg-binary-data": data.tobytes(),
        "scidac-checksum": "<suma>{:x}</suma><sumb>0x{:x}</sumb>\0".format(*sums).encode(),
    }
