"""The Wireshark dissector, and where Wireshark looks for it."""

import os
import sys
from pathlib import Path

from mrcnic.errors import InputError
from mrcnic.files import write_whole

DISSECTOR = Path(__file__).with_name("mrcnic.lua")


def install() -> Path:
    """Copy it into the user's own folder of Lua plugins."""
    if sys.platform == "win32":
        folder = Path(os.environ["APPDATA"], "Wireshark", "plugins")
    else:
        folder = Path.home() / ".local/lib/wireshark/plugins"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        remedy = f"copy {DISSECTOR} into a plugin folder that `tshark -G folders` names"
        raise InputError(f"cannot make {folder} ({error.strerror}): {remedy}") from error
    write_whole(folder / DISSECTOR.name, DISSECTOR.read_text(encoding="utf-8"))
    return folder / DISSECTOR.name
