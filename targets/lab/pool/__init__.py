"""Sharing the lab's devices: pools, leases, retries and quarantine."""
