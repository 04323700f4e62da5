"""`Deployment.evaluate`: a model's metric over a data set, on the device and in its source."""
