import json

from cfrec_fast import __version__
from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import AsJson


def info(as_json: AsJson = False) -> None:
    """Show the version, the SIMD level, the threads and whether CUDA can be used."""
    from cfrec_fast import ops

    facts = {"version": __version__, **ops.info()}
    terminal.show([json.dumps(facts)] if as_json else (f"{name:16}{value}" for name, value in facts.items()))
