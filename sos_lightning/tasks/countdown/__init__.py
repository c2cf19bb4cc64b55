"""Countdown: problems, search strategies, trace dialects and their verifier."""
