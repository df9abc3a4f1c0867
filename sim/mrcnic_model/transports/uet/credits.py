"""The target's side of receiver credits: it pays its senders in turn, at the rate of its link."""

from collections import deque
from dataclasses import dataclass

from mrcnic_hw.abi.commands import UNIT_BYTES
from mrcnic_hw.abi.controllers import profile_register
from mrcnic_hw.abi.rccc import OWED_WINDOWS, PACE_FRACTION_BITS, SILENT_GRANTS, SILENT_TURNS
from mrcnic_hw.abi.uet import Control, PdsType
from mrcnic_model.lib.owner import NotPending, Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import CREDIT_MASK, TIME_MASK, before
from mrcnic_model.lib.settings import reset_fields
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Command
from mrcnic_model.wire.uet import Headers

from .contexts import Found

_ANY_WINDOW = (1 << 24) - 1
"""Stands for the largest window until a profile is loaded."""


@dataclass(slots=True)
class Account:
    """Running totals of units. Grants go back the way of the `last` request that asked for any."""

    row: int
    wanted: int = 0
    granted: int = 0
    listed: bool = False
    silence: int = 0
    last: Found | None = None

    @property
    def owed(self) -> int:
        return self.wanted - self.granted & CREDIT_MASK


class Credits(Owner):
    KIND = "uet_credits"

    def __init__(self, shared: Shared, controller: tuple[str, int], replies: Queue) -> None:
        super().__init__(shared)
        self._settings, self._replies = reset_fields(profile_register(*controller)), replies
        self._accounts: dict[int, Account] = {}
        self._turns: deque[Account] = deque()
        self._since = self._wait = 0
        """When the last grant was due, and how long it takes to arrive, in fractions of a tick."""
        self._timers = Timers({0: None}, lambda _, time: self._ticks_until_grant(time), self._grant_all)
        shared.timers.append(self._timers)

    def on_command(self, command: Command, _: Sampled) -> None:
        self._settings = command.argument

    def on_request(self, found: Found, _: Sampled) -> Account:
        assert found.row is not None
        account, request = (
            self._accounts.setdefault(found.row, Account(found.row)),
            found.arrival.packet.headers,
        )
        account.silence = 0
        if found.first is not None:
            account.wanted, account.granted, account.last = 0, 0, None
        if found.asks_for_credit:
            wanted = (request.credit_target | request.ctl_payload) & CREDIT_MASK
            if before(account.wanted, wanted, CREDIT_MASK):
                account.wanted = wanted
            account.last = found
            urgent = request.ar or request.retx or found.arrival.trim_reason or found.control
            if urgent or account.owed >= self._settings.grant_units:
                self._list(account)
        most_owed = OWED_WINDOWS * (self._settings.max_cwnd or _ANY_WINDOW) // UNIT_BYTES
        account.wanted = account.granted + min(account.owed, most_owed) & CREDIT_MASK
        return account

    def on_timer(self, _: object, sampled: Sampled) -> Account:
        time = sampled.time
        if self._ticks_until_grant(time) != 0:
            raise NotPending("no grant is due")
        account = self._turns.popleft()
        silent, account.silence = account.silence >= SILENT_GRANTS, (account.silence + 1) % SILENT_TURNS
        if not silent:
            self._grant(account, time)
        account.listed = False
        if account.owed:
            self._list(account)
        return account

    def _grant(self, account: Account, time: int) -> None:
        grant = min(account.owed, self._settings.grant_units)
        whole, fraction = divmod(self._wait, 1 << PACE_FRACTION_BITS)
        due = self._since + whole & TIME_MASK
        self._since = due if time - due & TIME_MASK <= 1 else time
        self._wait = fraction + grant * self._settings.unit_time
        account.granted = account.granted + grant & CREDIT_MASK
        if account.last:
            credit = Headers(
                pds_type=PdsType.CONTROL, ctl_type=Control.CREDIT, ctl_payload=account.granted << 8
            )
            self._replies.append(account.last.reply(credit))

    def _list(self, account: Account) -> None:
        if not account.listed:
            account.listed = True
            self._turns.append(account)
            self._timers.rearmed.add(0)

    def _ticks_until_grant(self, time: int) -> int | None:
        return (
            max((self._wait >> PACE_FRACTION_BITS) - (time - self._since & TIME_MASK), 0)
            if self._turns
            else None
        )

    def _grant_all(self, _: int, time: int) -> None:
        while self._ticks_until_grant(time) == 0:
            self.on_timer(None, Sampled(time))
