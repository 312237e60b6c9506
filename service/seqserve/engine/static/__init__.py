"""The engine for GPUs: slots of fixed shapes, search on the device, and steps that are recorded once and replayed."""
