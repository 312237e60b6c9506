"""List S3 through botocore, for a bucket that obstore cannot list.

A key may have `//`, `..` or a control character. obstore refuses the whole page that holds one, and has no way past it.
"""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import botocore.session
from botocore.config import Config

from seqserve.contracts.addresses import Address


def pages(address: Address, folder: str | None, endpoint: str | None, timeout: float) -> Iterator[list[dict[str, Any]]]:
    """In obstore's form, and by the variables that it reads. Raises botocore's errors."""
    is_public, is_hosted = (
        os.environ.get(name, "").lower() == "true"
        for name in ("AWS_SKIP_SIGNATURE", "AWS_VIRTUAL_HOSTED_STYLE_REQUEST")
    )
    if endpoint and is_hosted:  # obstore's endpoint then includes the bucket's name, which botocore adds
        endpoint = endpoint.replace(f"://{address.bucket}.", "://", 1)
    config = Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        retries={"mode": "standard"},
        signature_version=botocore.UNSIGNED if is_public else None,
        s3={"addressing_style": "virtual" if is_hosted else "path"},
    )
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    root = f"{address.prefix}/" if address.prefix else ""
    prefix = f"{root}{folder}/" if folder else root
    session = botocore.session.get_session()
    with closing(session.create_client("s3", region, endpoint_url=endpoint, config=config)) as s3:
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=address.bucket, Prefix=prefix):
            yield [
                {
                    "path": each["Key"].removeprefix(root).removesuffix("/"),
                    "size": each["Size"],
                    "e_tag": each.get("ETag"),
                    "last_modified": each["LastModified"],
                }
                for each in page.get("Contents", [])
            ]
