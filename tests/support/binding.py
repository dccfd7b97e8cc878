"""For tests of the Python package. Importing this points Python at the checkout's package and the build's library."""

import os
import signal
import sys
import threading
import time
import traceback

from support.job import BINDING_SETTINGS, ROOT

os.environ.update(BINDING_SETTINGS)
sys.path.insert(0, str(ROOT / "python"))


def signal_when_in(function, number=signal.SIGINT):
    """Signals this process once its main thread is inside the named function, from a thread that needs the GIL."""

    def watch():
        main = threading.main_thread().ident
        for _ in range(2):
            while function not in (frame.name for frame in traceback.extract_stack(sys._current_frames()[main])):
                time.sleep(0.002)
            time.sleep(0.05)
        os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=watch, daemon=True).start()
