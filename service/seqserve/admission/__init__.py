"""Who is served, and in which order: tenants, fair shares, the fair queue, the controller and the executor."""
