"""Other machines: SSH, and the agent that hilt runs there."""
