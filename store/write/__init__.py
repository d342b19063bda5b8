"""The write path inside the writer: stage, log, commit, and recover."""
