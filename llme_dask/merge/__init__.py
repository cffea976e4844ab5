"""The table of methods, the order of stages, the plan and the release gate."""
