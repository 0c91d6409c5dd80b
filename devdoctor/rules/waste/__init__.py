"""What a traced cell does that raises nothing and costs time."""
