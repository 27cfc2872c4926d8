"""Earning trust in a tool: qualifying it, faults, simulation, the gate and the rollout."""
