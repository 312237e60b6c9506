"""Other products' protocols, so that their clients need only our address."""
