"""Lockstep's programs and shared libraries. They are apart from `lockstep`, whose import takes seconds."""
