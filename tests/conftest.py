import os
import signal

# A background job ignores these, and so would every script that a test starts and then signals.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

# readline exports COLUMNS behind Python's back. Reports would then be wrapped to it, at places that
# depend on the length of the temporary folder's name.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")
