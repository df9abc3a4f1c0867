"""The build option `roce`: RoCEv2 RC, DCQCN and PFC, beside MRC. docs/roce.md has the rules."""
