"""LM steps that write or choose criteria, guidelines and prompts."""
