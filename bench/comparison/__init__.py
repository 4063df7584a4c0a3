"""Lockstep beside its peers and limits. `bench/compare` runs it; each group of cases has a module."""
