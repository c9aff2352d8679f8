"""Copied to a receiver's folder, which leads PYTHONPATH, so that each Python of a job runs it at start-up.

That Python may be 2.7, or lack tapewatch, and must then start as it would have. The receiver appends the call.
"""

import os
import sys


def _customize(entry):  # type: (str) -> None
    folder = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != folder]
    try:  # noqa: SIM105
        __import__(entry, fromlist=["start"]).start(folder)
    except Exception:
        pass  # The receiver notices that nothing reports, and says so once for the whole job.

    # This module hides any other of its name.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
