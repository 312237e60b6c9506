"""gRPC: one file for each service, and what they share."""
