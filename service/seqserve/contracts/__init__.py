"""What the packages say to each other: requests, replies, settings, tensors, worker messages and `Backend`."""
