"""Analysis algorithms on unlabelled arrays, with one package for each topic."""
