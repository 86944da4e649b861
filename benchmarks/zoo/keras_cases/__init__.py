"""The zoo's Keras cases."""
