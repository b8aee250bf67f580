"""`Uninterrupted` calls CPython's private `_signal`, for speed. This fails if that stops being safe."""

import _signal
import signal


def test_the_private_module_sets_the_same_handlers_as_the_public_one():
    def handler(*details):
        pass

    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert not callable(_signal.getsignal(_signal.SIGINT))
        _signal.signal(_signal.SIGINT, handler)
        assert signal.getsignal(signal.SIGINT) is _signal.getsignal(_signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, before)
