import os
import sys

from vyrec.formats.model_folders import checkpoint_around, is_model_file, names_in

# `python -m` puts the working directory first on the path, where a model's files would stand in for modules.
is_on_path = os.path.isdir(here := sys.path[0]) and os.path.samefile(here, os.curdir)
if is_on_path and (checkpoint_around(here) or any(map(is_model_file, names_in(here)))):
    del sys.path[0]

from vyrec.cli import main  # noqa: E402

main(prog_name="vyrec")
