"""Seeded interleavings on a scratch ledger, compared with a reference model."""

from assurance.simulation.rounds import Failure
from assurance.simulation.spreading import Simulated, simulate

__all__ = ["Failure", "Simulated", "simulate"]
