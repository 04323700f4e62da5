"""What plays a board, an FVP or a lab host. None shares a table with the code that it tests."""
