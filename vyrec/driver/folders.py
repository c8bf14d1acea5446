"""Where vyrec keeps what it has compiled and tuned."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("VYREC_CACHE") or platformdirs.user_cache_dir("vyrec")))
