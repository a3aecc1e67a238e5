"""The console's views. They parse forms and render results; lower layers enforce the rules."""
