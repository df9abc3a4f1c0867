"""The match stage."""

from .table import NO_RULE, RuleTable, Verdict
