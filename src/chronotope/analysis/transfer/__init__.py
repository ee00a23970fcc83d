"""Transfer operators of Markov chains, position pairs and time series."""
