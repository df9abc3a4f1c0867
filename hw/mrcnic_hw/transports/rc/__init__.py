"""RoCEv2 RC: one path for each QP, and go-back-N. docs/roce.md has the rules."""
