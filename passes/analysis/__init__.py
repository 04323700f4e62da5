"""What a check learns from a graph, without changing the program."""
