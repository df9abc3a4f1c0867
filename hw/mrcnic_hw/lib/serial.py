"""Numbers that wrap: PSNs, MSNs and times."""

from amaranth.hdl import Cat, Const, Value


def distance(later: Value, earlier: Value) -> Value:
    """How far `later` is ahead of `earlier`, modulo the width of `later`."""
    return (later - earlier)[: len(later)]


def between(later: Value, earlier: Value) -> Value:
    """One less than their `distance`, in one subtraction."""
    return distance(Cat(0, later), Cat(1, earlier))[1:]


def before(a: Value, b: Value) -> Value:
    """Whether `a` lies in the half of the number circle that precedes `b`."""
    return distance(a, b)[-1]


def no_round_trip(now: Value) -> Value:
    """A timestamp that is a quarter to a half of the circle ahead, from which a sender takes no sample."""
    return Cat(Const(0, len(now) - 2), now[-2], ~now[-1])


def follows(later: Value, earlier: Value) -> Value:
    """Whether their `distance` is 1, with no carry chain: each carry shows in the bits below it."""
    return (later ^ earlier) == Cat(1, earlier & ~later)[:-1]
