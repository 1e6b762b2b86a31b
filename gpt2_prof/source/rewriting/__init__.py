"""Mechanical repairs of a team's C++, one kind in each file.

An edit reads as a person would write it, and replaces as little as it can, so that edits of different kinds
can be applied together. Code in a form that is not understood gets no edit.

`written` reads the files at their own offsets, `statements` adds and removes statements, and `threads` works
out what each thread of a launch computes.
"""
