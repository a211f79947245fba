"""Ways of looking at a network: tables, pictures, timings and gradient checks."""
