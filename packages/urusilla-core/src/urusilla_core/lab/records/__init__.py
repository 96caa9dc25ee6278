"""The Interop Lab's records: their rules between fields, and how a run becomes one."""
