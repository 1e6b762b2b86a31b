"""The team's own text: its Markdown, formulas and pictures."""
