"""Format profiles, which say how wide the fields of an EV are."""

import errno
from dataclasses import dataclass
from enum import IntEnum

from mrcnic.frontends.serve.control.changes import MODE, Head, State, one_of
from mrcnic.frontends.serve.control.values import FORM_BITS, Form
from mrcnic.frontends.serve.errors import Refusal

_OP = 8


class _Op(IntEnum):
    MODIFY = 0
    QUERY = 1


def _op(head: Head) -> _Op | None:
    head.must_be_within(MODE | _OP)
    return one_of(_Op, head.op, "operation") if head.mask & _OP else None


@dataclass(frozen=True)
class Format:
    state: State = State.INIT
    form: Form = Form.STEV
    widths: bytes = b""

    def changed(self, head: Head, items: bytes, *, in_use: bool) -> "Format":
        gives_widths, state = _op(head) is _Op.MODIFY, head.next_state(self.state, in_use=in_use)
        if state is State.INIT:
            return Format()
        if state is self.state is State.ONLINE and (gives_widths or head.mask & MODE):
            raise Refusal(errno.EINVAL, "a format cannot change while it is ONLINE")
        form = one_of(Form, head.mode, "ev_fmt_mode") if head.mask & MODE else self.form
        widths = items if gives_widths else self.widths
        if sum(widths) > FORM_BITS[form]:
            raise Refusal(
                errno.E2BIG, f"the fields take {sum(widths)} bits of {form.name}'s {FORM_BITS[form]}"
            )
        if 0 in widths or (state is State.ONLINE and not widths):
            raise Refusal(errno.EINVAL, "a format needs fields, each of a bit or more")
        return Format(state, form, widths)

    def answer(self, head: Head, *, changed: bool) -> tuple[Head, bytes]:
        if (op := _op(head)) is _Op.MODIFY and not changed:
            raise Refusal(errno.EINVAL, "a query cannot modify fields")
        return Head(state=self.state, mode=self.form if self.state else 0), self.widths * (op is _Op.QUERY)
