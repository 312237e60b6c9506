"""The load generator behind `seqserve bench`. It is a client: it knows a server only by its protocols."""
