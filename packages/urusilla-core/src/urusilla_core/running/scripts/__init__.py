"""What is said to an agent next, given what it has answered.

Scripts are generators without I/O. The runner drives them with live calls; reports, conversion
and `verify` drive the same scripts from the journal.
"""
