"""A simulated GPU: it executes PTX behind the CUDA driver API, checks every access and counts the traffic."""

from hexopt.sim.calls import driver_calls, failing_call, live_objects
from hexopt.sim.library import (
    Counters,
    SimulatorError,
    allocated_bytes,
    counters,
    library_path,
    memory_limit,
)
from hexopt.sim.records import Launch, Traffic, recording

__all__ = [
    "Counters",
    "Launch",
    "SimulatorError",
    "Traffic",
    "allocated_bytes",
    "counters",
    "driver_calls",
    "failing_call",
    "library_path",
    "live_objects",
    "memory_limit",
    "recording",
]
