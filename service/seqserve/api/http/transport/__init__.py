"""HTTP itself: connections, bodies and forms."""
