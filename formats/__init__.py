"""TensorBoard event files and text logs, in and out."""
