"""What every part of the package needs: its errors and its limits."""
