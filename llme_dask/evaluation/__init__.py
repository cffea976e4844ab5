"""Scores embeddings on the paper's tasks and the user's own. Internal: the commands are the public surface."""
