"""Whether a QP that takes only some of the usable ports may have its turn (MRC 9.3.2)."""


class Reach:
    """Such a QP waits while all its ports are overfilled. Masks have one bit for each port.

    Those before it in the queue could take the room each time. So one QP that has been refused is first in
    line: once a port of its own has had room, it is owed a turn.
    """

    def __init__(self) -> None:
        self.overfilled = 0
        """The ports that were given a packet without having room, and have had none since."""
        self._first: int | None = None
        self._first_ports = 0
        self._owed = False

    def note_room(self, room: int) -> None:
        self.overfilled &= ~room
        self._owed |= bool(self._first_ports & ~self.overfilled)

    def may_send(self, qp: int, own: int, up: int) -> bool:
        return own in (0, up) or bool(own & ~self.overfilled) or (qp == self._first and self._owed)

    def note_turn(self, qp: int, own: int, *, refused: bool) -> None:
        if self._first in (None, qp):
            self._first, self._first_ports, self._owed = qp if refused else None, own, False
