"""One module for each section of the report. Every sentence is computed, and left out where its data is."""
