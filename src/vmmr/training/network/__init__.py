"""Training for the `network` family: mini-batch gradient descent on a whole network."""
