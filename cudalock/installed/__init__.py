"""What is installed in an environment, whoever made it, read from its files alone."""
