"""The one way to run MIPROv2 or GEPA. Start at `search.search_prompts`."""
