"""The way of one logged value: convert it, give it a step, append it to the journal, deliver it."""
