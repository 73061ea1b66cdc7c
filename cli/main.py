"""The command line. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import logging
import sys
from pathlib import Path

import typer
from PIL import Image

from ..core import notices
from . import info
from .collections import Output, add_commands
from .console import complain, say_from_any_process
from .nerf import commands as nerf

app = typer.Typer(
    help="Fast superpixels, segmentations and co-segmentation.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
add_commands(app)


@app.command("compile")
def compile_kernels() -> None:
    """Compile and cache any common kernels that this installation lacks."""
    from . import compiling

    compiling.run()


app.command("info")(info.run)
app.add_typer(nerf.app, name="nerf")


@app.command()
def demo(output: Output = Path("smalti-demo")) -> None:
    """Segment a photograph, co-segment a collection and fit a radiance field, offline."""
    from . import demo

    demo.run(output)


def main() -> None:
    """Run the command line, and report any expected error in one line."""
    Image.MAX_IMAGE_PIXELS = None  # --max-pixels is the limit here
    logging.disable()  # a bad file or a missing model gets one line, from us
    atexit.register(gc.freeze)  # Python's last collections would take a third of a short run
    notices.report = say_from_any_process
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="smalti", standalone_mode=False))
    except typer.TyperException as error:
        complain(f"{error.format_message()} (see --help)")
        sys.exit(error.exit_code)
    except (OSError, ValueError, TypeError, ModuleNotFoundError) as error:
        complain(error)
        sys.exit(1)
    except MemoryError as error:
        complain(f"out of memory: {error}")
        sys.exit(1)
