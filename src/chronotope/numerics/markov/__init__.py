"""Sparse algorithms on the transition matrix of a finite Markov chain."""
