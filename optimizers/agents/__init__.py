"""GEPA on an agent, a DSPy program or a plain prompt. Start at `optimizer.Optimizer`."""
