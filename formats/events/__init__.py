"""TensorBoard event files, read and written without TensorFlow."""
