"""The co-Manager: many users' runs on unlike nodes, with Dask distributed to carry them."""

from pydslash.manager.errors import require_extra

require_extra()
