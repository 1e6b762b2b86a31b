"""From findings to a PDF and a web page: each section's text, the charts, the notes and the typesetting."""
