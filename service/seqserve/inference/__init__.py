"""What every task works with: a call, its leases and jobs, and the catalog of models."""
