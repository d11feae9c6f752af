"""Downloads of pretrained weights, into the cache that PyTorch uses."""

from __future__ import annotations

import hashlib
import os
import re
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from tqdm.auto import tqdm

from .._base.errors import ArgumentError
from .._base.files import replacing
from ..serialization import load

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # As in `resnet18-bfd8deac.pth`.
_chosen: list[str] = []


def torch_home() -> str:
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", cache))


def get_dir() -> str:
    return _chosen[0] if _chosen else os.path.join(torch_home(), "hub")


def set_dir(d: Any) -> None:
    _chosen[:] = [os.path.expanduser(d)]


def download_url_to_file(url: str, dst: Any, hash_prefix: str | None = None, progress: bool = True) -> None:
    """`dst` appears only when it is whole, and its SHA-256 starts with `hash_prefix`."""
    with urllib.request.urlopen(url) as response, replacing(os.path.expanduser(dst)) as file:
        size, digest = int(response.headers.get("Content-Length") or 0), hashlib.sha256()
        with tqdm(total=size or None, unit="B", unit_scale=True, disable=not progress) as bar:
            while chunk := response.read(1 << 20):
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
        if file.tell() < size:
            raise ArgumentError(f"{url} ended after {file.tell()} of {size} bytes; try again")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise ArgumentError(f"{url} has the hash {digest.hexdigest()}, which does not start with {hash_prefix}")


def load_state_dict_from_url(
    url: str, model_dir: Any = None, map_location: Any = None, progress: bool = True, check_hash: bool = False,
    file_name: str | None = None, weights_only: bool = False,
) -> Any:  # fmt: skip
    folder = Path(model_dir or os.path.join(get_dir(), "checkpoints"))
    path = folder / (file_name or os.path.basename(urlparse(url).path))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        named = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, named[1] if named else None, progress)
    return load(path, map_location=map_location, weights_only=weights_only)
