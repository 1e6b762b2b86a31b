"""Tables and sentences that only the terminal shows."""
