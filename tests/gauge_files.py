"""Gauge files for the tests, written straight from the formats' descriptions."""

import itertools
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


def lime_records(contents):
    """Each record's type, with its flags and payload."""
    records = {}
    while contents:
        magic, version, flags, length, name = struct.unpack_from(">IHHQ128s", contents)
        assert (magic, version) == (0x456789AB, 1)
        records[name.rstrip(b"\0").decode()] = flags, contents[144 : 144 + length]
        contents = contents[144 + length + -length % 8 :]
    return records


def rotxor(words):
    sums = [0, 0]
    for number, word in enumerate(words):
        for index, turn in enumerate((number % 29, number % 31)):
            sums[index] ^= (word << turn | word >> (32 - turn)) & 0xFFFFFFFF
    return sums


def site_crcs(data, numbers_per_site):
    return rotxor(zlib.crc32(site.tobytes()) for site in data.reshape(-1, numbers_per_site))


def ildg_records(links, dtype=">c16", rows=3):
    data = by_site(links, dtype, rows)
    sums = site_crcs(data, 12 * rows)
    extents = "".join(f"<l{a}>{n}</l{a}>" for a, n in zip("xyzt", links.shape[4:0:-1], strict=True))
    extents += "<rows>2</rows>" * (rows == 2)
    return {
        "ildg-format": f"<ildgFormat><precision>{4 * data.itemsize}</precision>{extents}".encode(),
        "ildg-binary-data": data.tobytes(),
        "scidac-checksum": "<suma>{:x}</suma><sumb>0x{:x}</sumb>\0".format(*sums).encode(),
    }


def milc(links, order="<", sites=None):
    """With `sites`, a checkpoint that holds them in that order."""
    data, listed = by_site(links, f"{order}c8").reshape(-1, 36), sites is not None
    data = data[sites] if listed else data
    sums = rotxor(data.view(f"{order}u4").ravel().tolist())
    header = struct.pack(f"{order}5i64si", 20103, *links.shape[4:0:-1], b"", listed)
    header += sites.astype(f"{order}i4").tobytes() if listed else b""
    return header + struct.pack(f"{order}2I", *sums) + data.tobytes()


def openqcd(links, block=None, corner=(0, 0, 0, 0)):
    """The whole field, or one `block` of it, in the order t, x, y, z."""
    nt, nz, ny, nx = links.shape[1:5]
    data, extents = [], (nt, nx, ny, nz)
    ranges = (range(c, c + n) for c, n in zip(corner, block or extents, strict=True))
    for t, x, y, z in itertools.product(*ranges):
        if (t + x + y + z) % 2:
            data += [links[3, t, z, y, x], links[3, t - 1, z, y, x]]
            data += [links[0, t, z, y, x], links[0, t, z, y, x - 1]]
            data += [links[1, t, z, y, x], links[1, t, z, y - 1, x]]
            data += [links[2, t, z, y, x], links[2, t, z - 1, y, x]]
    numbers = (*extents, *block, *corner) if block else extents
    header = struct.pack(f"<{len(numbers)}id", *numbers, 3 * reference.plaquette(links))
    return header + np.array(data, "<c16").tobytes()


def ddalphaamg(links):
    header = struct.pack("<4id", *links.shape[1:5], 3 * reference.plaquette(links))
    return header + by_site(links[::-1], "<c16").tobytes()
