"""Lockstep's programs and shared libraries. A separate package, since importing `lockstep` takes seconds."""
