"""A store in S3, Google Cloud Storage or Azure: a local mirror to serve from, and exports into it."""
