"""Models that are on no list of layers, each as its library's users would write it."""
