"""One module for each command. Only this layer joins data, training, export and reporting."""
