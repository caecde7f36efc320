"""The parts of ./dev."""
