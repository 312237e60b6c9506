"""Score a version on the user's examples, for `seqserve evaluate` and for the gate."""
