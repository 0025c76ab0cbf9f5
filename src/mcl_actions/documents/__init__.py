"""The files that people write and read: YAML with positions, its mistakes, text files and spreadsheets."""
