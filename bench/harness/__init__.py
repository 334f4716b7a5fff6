"""What every race shares: its words, inputs, timing, results files and output."""
