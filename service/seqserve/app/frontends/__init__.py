"""`--frontends`: several processes that parse, tokenise and reply, each on a socket to the supervisor.

The supervisor's `pool` keeps them running, with a `relay` for each. Each runs `process`, whose backend is `remote`.
"""
