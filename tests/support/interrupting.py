"""Ctrl-C at a chosen point. Python takes a signal as a function starts, or as one in C returns."""

import gc
import sys


def apply_with_ctrl_c(ledger, command, point, after):
    """Points count from the first call of `after`. False if the command ended before that point."""
    passed = 0

    def interrupt(frame, event, _):
        nonlocal passed
        if event in ("call", "c_return") and (passed or frame.f_code is after.__code__):
            passed += 1
            if passed > point:
                raise KeyboardInterrupt

    # The collector would run other tests' finalizers here, which swallow what a profiler raises.
    gc.disable()
    try:
        sys.setprofile(interrupt)
        ledger.apply(command)
    except KeyboardInterrupt:
        if passed > point:
            return True
        raise
    finally:
        sys.setprofile(None)
        gc.enable()
    assert passed <= point, f"Ctrl-C at point {point} was swallowed"
    return False
