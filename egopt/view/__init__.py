"""One offline page that shows e-graphs, the choice made in them, and the rules behind it."""
