"""What hilt uploads and runs on a host. It uses only the standard library, and no other part of hilt."""
