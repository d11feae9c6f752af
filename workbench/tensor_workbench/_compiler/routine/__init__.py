"""From a traced call to one generated function, which makes its results and their one autograd node."""
