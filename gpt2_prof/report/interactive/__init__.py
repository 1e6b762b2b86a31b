"""What the HTML report adds to the PDF's blocks, as values without any markup."""
