"""From findings to a PDF: the text of each section, the charts, the team's notes and the typesetting."""
