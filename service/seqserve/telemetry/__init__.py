"""Logs and metrics, behind one observer that a request tells what happened."""
