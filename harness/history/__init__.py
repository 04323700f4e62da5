"""What has changed since earlier runs. It works on results as `report.json` has them."""
