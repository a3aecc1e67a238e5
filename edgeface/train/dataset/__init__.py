"""Face extraction from photo directories, face selection, and the extraction cache."""
