"""The only reader of C++.

`lexer` has what the text alone shows, such as words and includes. `queries` answers questions about a
variant's parsed files, such as its launches. `constants` finds values to set, and `edits` sets them.
`rewriting` makes the mechanical repairs, and `running` runs a block of a kernel for its addresses.
"""
