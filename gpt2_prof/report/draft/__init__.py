"""The whole report as Markdown for the team to edit, and the PDF of their edit."""
