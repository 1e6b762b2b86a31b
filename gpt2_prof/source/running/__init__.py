"""Runs a team's host function, or one block of a kernel, for its indices and addresses.

All threads of the block run in step, with their whole numbers in arrays. What memory holds is not known.
Plain C with function templates and lambdas is understood; a kernel that needs more gives no trace.
"""
