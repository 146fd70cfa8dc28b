"""What estimates a model. Each engine works on arrays or on a graph, and knows nothing of studies."""
