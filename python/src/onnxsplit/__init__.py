"""Split an ONNX model over several devices, show that the pieces compute the same, and run them.

The functions call the onnxsplit command, which this package holds. Each of its flags is a keyword of the same name.
"""

from ._commands import assert_equivalent, compare, example, export, inspect, run, split
from ._pipeline import Pipeline
from ._session import Session
from .errors import BadInputError, DeviceError, DifferentError, DoesNotFitError, Error, SessionLostError, UndecidedError
from .results import Comparison, Inspection, Manifest, Run

__all__ = [
    "BadInputError",
    "Comparison",
    "DeviceError",
    "DifferentError",
    "DoesNotFitError",
    "Error",
    "Inspection",
    "Manifest",
    "Pipeline",
    "Run",
    "Session",
    "SessionLostError",
    "UndecidedError",
    "assert_equivalent",
    "compare",
    "example",
    "export",
    "inspect",
    "run",
    "split",
]
