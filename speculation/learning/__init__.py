"""Learning where a model's arguments come from, and so what it will ask for next."""
