"""What every other folder uses: errors, sizes and shapes, arrays, and the engine's settings."""
