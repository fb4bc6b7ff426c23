import time

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import Device

_SHOWN = 3
_VERIFIED = 50


def demo(device: Device = "auto") -> None:
    """Train, explain and verify on invented ratings. Needs no files and no network."""
    import numpy as np

    import cfrec_fast as cf
    from cfrec_fast.cli.train import fit

    model = fit(cf.MF(dim=32), cf.generate(), device)
    start = time.perf_counter()
    why = cf.Explainer(model, device=device).explain()
    terminal.say(f"Explained every user's top recommendation in {time.perf_counter() - start:.2f} s.")
    short = why[np.flatnonzero(np.isin(why.sizes, (1, 2, 3)))[:_SHOWN]]
    terminal.show([str(why.summary()), "", *short.lines(outline=terminal.is_interactive()), ""])

    terminal.say(f"Checking {_VERIFIED} of them: retraining the whole model without each set.")
    terminal.show(str(cf.verify(model, why, sample=_VERIFIED, device=device)).splitlines())
    terminal.say("Now your own data: cfrec explain ratings.csv --items titles.csv --user ID")
