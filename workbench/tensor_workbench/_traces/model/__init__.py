"""What is recorded about a model, and the analyses that the layers, memory, values and compare views rest on."""
