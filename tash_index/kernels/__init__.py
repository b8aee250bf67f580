"""Compiled kernels. They check no bounds: callers validate first."""
