"""File formats: one module for each, with its reader and its writer, and the modules that they share.

A reader has two steps. `split` cuts a stream into frames, which is cheap, and `parse` fills a `Record` from one frame.
A writer is `to_text`. `table.py` lists them all.
"""
