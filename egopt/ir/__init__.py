"""What every kind of program shares: graphs of pure operations, and languages to write them in."""
