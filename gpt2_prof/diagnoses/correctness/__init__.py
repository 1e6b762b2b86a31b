"""What could lose a variant marks. Every file here is found without being listed."""
