"""What version 1 of the stored formats rests on. Nothing here may change.

It works on plain data and imports none of the types that it feeds, so they can.
"""
