# Checks that need programs other than Python.
.PHONY: check-deploy check-balancer check-compose check-image check-image-cuda check-kubernetes check-monitoring

DEPLOYMENT_TESTS = PATH="$(CURDIR)/build/tools/bin:$$PATH:/usr/sbin" .venv/bin/python -m pytest -m deployment

# The four below, the playground in a browser, and an S3 server. deploy/install-tools.sh installs their programs.
check-deploy: install
	$(DEPLOYMENT_TESTS) --numprocesses 3 --dist loadfile

check-balancer check-compose check-kubernetes check-monitoring: check-%: install
	$(DEPLOYMENT_TESTS) tests/deploy/test_$*.py

check-image:
	deploy/check-image.sh cpu

check-image-cuda:
	deploy/check-image.sh cuda
