"""The image's health check: exits 0 if the server in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

port = int(os.environ.get("SEQSERVE_HTTP_PORT") or 8000)
connection = HTTPConnection("127.0.0.1", port, timeout=5)
if os.environ.get("SEQSERVE_TLS_CERT"):
    # The certificate names the service, not this loopback address.
    unverified = ssl.create_default_context()
    unverified.check_hostname = False
    unverified.verify_mode = ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, timeout=5, context=unverified)
try:
    connection.request("GET", "/health/ready")
    sys.exit(connection.getresponse().status != 200)
except OSError as error:
    sys.exit(f"No answer on port {port}: {error}")
