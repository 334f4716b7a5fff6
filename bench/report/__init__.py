"""Tables and plots from the results files: `python -m bench report`."""
