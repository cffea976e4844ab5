"""Starts the cluster that `--cluster` names, and ends it however the run ends.

A killed process cannot cancel its jobs. So the cluster lives in a process of its own, the launcher, which closes the
cluster as soon as its pipe from the run closes. `handle` is the run's side of that pipe, and `__main__` the launcher's.
"""
