"""LM judges, their prompts, and the reading of their replies."""
