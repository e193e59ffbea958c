"""One measurement for `perf.scaling`, on however many ranks it is started with.

python -m perf.on_ranks X,Y,Z,T PRECISION SOURCES
"""

import json
import resource
import sys

import numpy as np

from perf.cases import operator_call
from pydslash.layout.columns import Pass
from pydslash.layout.geometry import EVEN
from pydslash.roofline.timing import seconds_for
from pydslash.wilson.stencil import Neighbours

dims, precision, sources = tuple(map(int, sys.argv[1].split(","))), sys.argv[2], int(sys.argv[3])
call = operator_call(dims, precision, sources)
dirac, psi, _ = call.args
lattice, layout = psi.lattice, psi.field.layout
figures = {"dslash": seconds_for(call, lattice, 1.0)}
figures["memory"] = 1024 * max(
    lattice.ranks.gather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
)
if lattice.ranks.size > 1:
    halos, geometry = dirac.hopping.halos(layout, precision), layout.geometry
    neighbours = Neighbours(psi.field.traced, geometry.neighbours, geometry.directions, False)
    exchange, sums = halos.exchange, np.zeros(5 * sources)
    figures |= {
        "pack": seconds_for(Pass(layout, halos.packing(neighbours, EVEN)), lattice, 0.2),
        "exchange": seconds_for(lambda: (exchange.start(), exchange.finish()), lattice, 0.2),
        "allreduce": seconds_for(lambda: lattice.ranks.sum(sums), lattice, 0.1),
        "bytes": sum(message.outgoing.nbytes for message in exchange.messages),
        "messages": len(exchange.messages),
    }
if lattice.rank == 0:
    print(json.dumps(figures))
