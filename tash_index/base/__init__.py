"""What every layer needs: arrays, input checks, threads and progress bars."""
