"""`loop` and `repeat`, and what a resume of one runs again."""
