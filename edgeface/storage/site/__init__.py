"""The site database: its tables, record types and directory markers."""
