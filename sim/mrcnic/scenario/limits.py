"""The largest inputs that are taken. Anything larger is refused before work is spent on it."""

MAX_FILE_BYTES = 256 << 20
MAX_HOSTS = 8192
MAX_LINKS = 131_072
MAX_FLOWS = 1_000_000
MAX_OPERATIONS = 10_000_000
MAX_FAULTS = 1000
MAX_JOBS = 512
MAX_WRITES = 10_000_000
MAX_FLOW_BYTES = 32 << 30
MAX_ENDLESS_BYTES = 1 << 47
"""Of a flow that `end_us` cuts short. The other limits count only what it could send by then."""
MAX_TOTAL_BYTES = 1 << 40
MIN_GBPS = 0.1
MAX_GBPS = 1600
MAX_DELAY_NS = 100_000
MAX_TIME_US = 10_000_000
MAX_TRACE_NS = 3600 * 10**9
