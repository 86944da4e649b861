"""Checks each batch of a pass, and brings it to the form that the tallies take."""
