from .hosts import hosts, make_hosts  # noqa: F401
