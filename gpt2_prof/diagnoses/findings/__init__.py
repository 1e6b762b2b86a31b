"""Results that a reader would not expect. Every file here is found without being listed."""
