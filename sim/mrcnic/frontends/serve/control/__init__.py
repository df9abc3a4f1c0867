"""The server's side of `mrc_ctl.h`. Profiles outlive every process, so they are kept and judged here."""
