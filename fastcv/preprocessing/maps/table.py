"""An earlier name of `Trace`, which remains only until the runner uses `lowering.py`."""

from fastcv.preprocessing.maps.trace import Trace

Notes = Trace
