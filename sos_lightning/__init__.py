"""Teach language models to search, and improve them with APA or PPO."""
